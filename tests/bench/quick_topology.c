/* Answers the topology calls from memory after the first time.
 *
 * The simulator reads several files for each call. NVIDIA's plugin makes thousands of these calls for each
 * request, and would be measured by that. The simulator's own functions are compiled as slow_NAME. */
#undef nvmlDeviceGetPciInfo_v3
#undef nvmlDeviceGetNvLinkState
#undef nvmlDeviceGetNvLinkRemotePciInfo_v2
#undef nvmlDeviceGetTopologyCommonAncestor
#include "../lab/sim/c/nvml/library.h"

#include <stdatomic.h>

enum { COLUMNS = 64 }; /* More than there are NVLink ports or GPUs. */

#define REMEMBER(call, column, answer)                                                                       \
    static struct {                                                                                          \
        atomic_bool known;                                                                                   \
        Status status;                                                                                       \
        __typeof__(*answer) value;                                                                           \
    } memory[MAX_GPUS][COLUMNS];                                                                             \
    if (kind_of(device) != GPU || column >= COLUMNS || !answer)                                              \
        return call;                                                                                         \
    __typeof__(&memory[0][0]) entry = &memory[gpu_of(device)][column];                                       \
    if (!entry->known) {                                                                                     \
        entry->status = call;                                                                                \
        entry->value = *answer;                                                                              \
        entry->known = true;                                                                                 \
    }                                                                                                        \
    *answer = entry->value;                                                                                  \
    return entry->status

Status slow_nvmlDeviceGetPciInfo_v3(Handle, PciInfo *);
Status slow_nvmlDeviceGetNvLinkState(Handle, unsigned, unsigned *);
Status slow_nvmlDeviceGetNvLinkRemotePciInfo_v2(Handle, unsigned, PciInfo *);
Status slow_nvmlDeviceGetTopologyCommonAncestor(Handle, Handle, unsigned *);

Status nvmlDeviceGetPciInfo_v3(Handle device, PciInfo *pci)
{
    REMEMBER(slow_nvmlDeviceGetPciInfo_v3(device, pci), 0, pci);
}

Status nvmlDeviceGetNvLinkState(Handle device, unsigned link, unsigned *active)
{
    REMEMBER(slow_nvmlDeviceGetNvLinkState(device, link, active), link, active);
}

Status nvmlDeviceGetNvLinkRemotePciInfo_v2(Handle device, unsigned link, PciInfo *pci)
{
    REMEMBER(slow_nvmlDeviceGetNvLinkRemotePciInfo_v2(device, link, pci), link, pci);
}

Status nvmlDeviceGetTopologyCommonAncestor(Handle device, Handle other, unsigned *level)
{
    REMEMBER(slow_nvmlDeviceGetTopologyCommonAncestor(device, other, level), gpu_of(other), level);
}
