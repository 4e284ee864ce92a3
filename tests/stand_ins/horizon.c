/* Stands in for Horizon's runtime. Each buffer has a second half for the BPU's side of the cache. */
#include "dnn/hb_dnn.h"
#include "replay.h"

static char *behind_cache(const hbSysMem *memory) { return (char *)memory->virAddr + memory->memSize; }

const char *hbDNNGetVersion(void) { return version("1.23.0_(stand-in)"); }

int32_t hbDNNInitializeFromFiles(hbPackedDNNHandle_t *file, const char **paths, int32_t count) {
    if (fails("hbDNNInitializeFromFiles") || !paths || count != 1) return -6000003;
    read_replay(*file = calloc(1, sizeof(replay)));
    return 0;
}

int32_t hbDNNGetModelNameList(const char ***names, int32_t *count, hbPackedDNNHandle_t file) {
    static const char *only = "model";
    return *names = &only, *count = 1, !file;
}

int32_t hbDNNGetModelHandle(hbDNNHandle_t *model, hbPackedDNNHandle_t file, const char *name) {
    return *model = file, strcmp(name, "model");
}

int32_t hbDNNGetInputCount(int32_t *count, hbDNNHandle_t model) { return *count = ((replay *)model)->inputs, 0; }
int32_t hbDNNGetOutputCount(int32_t *count, hbDNNHandle_t model) { return *count = ((replay *)model)->outputs, 0; }

int32_t hbDNNGetInputTensorProperties(hbDNNTensorProperties *p, hbDNNHandle_t model, int32_t index) {
    const replayed *t = &((replay *)model)->tensors[index];
    memset(p, 0, sizeof *p);
    p->tensorType = t->type, p->tensorLayout = t->format, p->alignedByteSize = t->size;
    p->validShape.numDimensions = p->alignedShape.numDimensions = 4;
    for (int n = 0; n < 4; n++) p->validShape.dimensionSize[n] = t->dims[n], p->alignedShape.dimensionSize[n] = t->native[n];
    return 0;
}

int32_t hbDNNGetOutputTensorProperties(hbDNNTensorProperties *p, hbDNNHandle_t model, int32_t index) {
    return hbDNNGetInputTensorProperties(p, model, ((replay *)model)->inputs + index);
}

int32_t hbDNNInfer(hbDNNTaskHandle_t *task, hbDNNTensor **outputs, const hbDNNTensor *inputs, hbDNNHandle_t model,
                   hbDNNInferCtrlParam *control) {
    const replay *r = model;
    if (fails("hbDNNInfer") || *task || control->more) return -6000001;
    for (int n = 0; n < r->inputs; n++) {
        const hbDNNTensorProperties *p = &inputs[n].properties;
        if (memcmp(&p->validShape, &p->alignedShape, sizeof p->validShape)) return -6000001; /* Only dense ones here. */
        exchange(n, 1, behind_cache(inputs[n].sysMem), r->tensors[n].size);
    }
    for (int n = 0; n < r->outputs; n++) exchange(n, 0, behind_cache((*outputs)[n].sysMem), r->tensors[r->inputs + n].size);
    *task = model;
    return 0;
}

int32_t hbDNNWaitTaskDone(hbDNNTaskHandle_t task, int32_t timeout) { return fails("hbDNNWaitTaskDone") || !task || timeout; }
int32_t hbDNNReleaseTask(hbDNNTaskHandle_t task) { return !task; }
int32_t hbDNNRelease(hbPackedDNNHandle_t file) { return free(file), 0; }

int32_t hbSysAllocCachedMem(hbSysMem *memory, uint32_t size) {
    if (fails("hbSysAllocCachedMem")) return -6000129;
    return memory->virAddr = calloc(2, size), memory->memSize = size, 0;
}

int32_t hbSysFlushMem(hbSysMem *memory, int32_t how) {
    if (how == HB_SYS_MEM_CACHE_CLEAN) memcpy(behind_cache(memory), memory->virAddr, memory->memSize);
    else memcpy(memory->virAddr, behind_cache(memory), memory->memSize);
    return 0;
}

int32_t hbSysFreeMem(hbSysMem *memory) { return free(memory->virAddr), 0; }
