"""The end of `make demo`: run a GPU pod, and show which GPUs it reaches."""

from .client import Lab
from .workloads import Pod, delete_pods

_NEXT = """
The lab is still up. Try:
  source .venv/bin/activate
  .lab/bin/kubectl --kubeconfig .lab/kubeconfig describe node hgx
  ansible-playbook -i .lab/inventory.yml playbooks/verify.yml
  ansible -i .lab/inventory.yml hgx --become -m gpunode.k8s.nvml_info -a 'query=gpus[].name'
  make lab-down"""


def main() -> None:
    lab = Lab()
    node = lab.node("hgx")
    delete_pods(lab, everyones=True)
    print("Starting the pod `demo`, which asks for 2 of the 8 simulated GPUs of hgx")
    pod = Pod(lab, node, gpus=2, name="demo").running()
    print(f"\nIts devices:\n{pod.run('ls -l /dev/nvidia*')}")
    print("It makes a device node for each of the 8 GPUs, and opens it:")
    reachable = pod.reachable()
    for gpu in node.profile.gpus:
        print(f"  {gpu.uuid}  /dev/nvidia{gpu.minor}  {'allowed' if gpu.uuid in reachable else 'denied'}")
    if len(reachable) != 2 or reachable != pod.assigned():
        raise SystemExit(f"The kubelet assigned {sorted(pod.assigned())}, and the pod reaches other GPUs.")
    print(_NEXT)


if __name__ == "__main__":
    main()
