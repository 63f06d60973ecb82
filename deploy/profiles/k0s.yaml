# k0s.
agents:
  kubeletDir: /var/lib/k0s/kubelet
