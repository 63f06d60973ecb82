# k3s, whose nodes usually have no GPU labels. For AMD or Intel, give that profile too.
# With a --data-dir of its own, its kubeletDir is agent/kubelet in that folder.
agents:
  everyNode: true
  nvidia:
    runtimeClassName: nvidia
