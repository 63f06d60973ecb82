# MicroK8s. With its nvidia add-on, give the gpu-operator profile too.
agents:
  kubeletDir: /var/snap/microk8s/common/var/lib/kubelet
