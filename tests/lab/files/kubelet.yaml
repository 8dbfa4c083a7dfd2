---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication:
  x509:
    clientCAFile: /etc/kubernetes/pki/ca.crt
cgroupDriver: cgroupfs
clusterDNS: [10.96.0.10]
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
failSwapOn: false
makeIPTablesUtilChains: false
nodeStatusUpdateFrequency: 1s
oomScoreAdj: 0
# The disk is the host's, however full, and an image that is removed cannot be pulled again.
evictionHard:
  imagefs.available: 0%
  nodefs.available: 0%
imageGCHighThresholdPercent: 100
