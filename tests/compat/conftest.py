from unit.conftest import boot, nvml_library
from unit.plugin.conftest import folder, kubelet, places

__all__ = ["boot", "folder", "kubelet", "nvml_library", "places"]
