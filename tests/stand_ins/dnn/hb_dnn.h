/* The part of Horizon's interface that the stand-in has, by the names in D-Robotics' public manual. */
#include <stdint.h>

#define HB_DNN_VERSION_MAJOR 1U
#define HB_DNN_VERSION_MINOR 20U
#define HB_DNN_INITIALIZE_INFER_CTRL_PARAM(control) ((control)->more = false)

typedef void *hbPackedDNNHandle_t, *hbDNNHandle_t, *hbDNNTaskHandle_t;
enum { HB_DNN_LAYOUT_NHWC, HB_DNN_LAYOUT_NCHW = 2 };
enum { HB_SYS_MEM_CACHE_INVALIDATE = 1, HB_SYS_MEM_CACHE_CLEAN };
typedef enum {
    HB_DNN_IMG_TYPE_NV12 = 1, HB_DNN_IMG_TYPE_NV12_SEPARATE, HB_DNN_IMG_TYPE_YUV444, HB_DNN_TENSOR_TYPE_S8 = 8,
    HB_DNN_TENSOR_TYPE_U8, HB_DNN_TENSOR_TYPE_F16, HB_DNN_TENSOR_TYPE_S16, HB_DNN_TENSOR_TYPE_U16,
    HB_DNN_TENSOR_TYPE_F32, HB_DNN_TENSOR_TYPE_S32, HB_DNN_TENSOR_TYPE_U32, HB_DNN_TENSOR_TYPE_F64,
    HB_DNN_TENSOR_TYPE_S64
} hbDNNDataType;
typedef struct { int32_t dimensionSize[8], numDimensions; } hbDNNTensorShape;
typedef struct {
    hbDNNTensorShape validShape, alignedShape;
    int32_t tensorLayout, tensorType, alignedByteSize;
    enum { NONE, SHIFT, SCALE } quantiType;
    struct { int32_t shiftLen; uint8_t *shiftData; } shift;
    struct { int32_t scaleLen, zeroPointLen; float *scaleData; int8_t *zeroPointData; } scale;
} hbDNNTensorProperties;
typedef struct { void *virAddr; uint32_t memSize; } hbSysMem;
typedef struct { hbSysMem sysMem[4]; hbDNNTensorProperties properties; } hbDNNTensor;
typedef struct { int32_t more; } hbDNNInferCtrlParam;

const char *hbDNNGetVersion(void);
int32_t hbDNNInitializeFromFiles(hbPackedDNNHandle_t *file, const char **paths, int32_t count);
int32_t hbDNNGetModelNameList(const char ***names, int32_t *count, hbPackedDNNHandle_t file);
int32_t hbDNNGetModelHandle(hbDNNHandle_t *model, hbPackedDNNHandle_t file, const char *name);
int32_t hbDNNGetInputCount(int32_t *count, hbDNNHandle_t model);
int32_t hbDNNGetOutputCount(int32_t *count, hbDNNHandle_t model);
int32_t hbDNNGetInputTensorProperties(hbDNNTensorProperties *properties, hbDNNHandle_t model, int32_t index);
int32_t hbDNNGetOutputTensorProperties(hbDNNTensorProperties *properties, hbDNNHandle_t model, int32_t index);
int32_t hbDNNInfer(hbDNNTaskHandle_t *task, hbDNNTensor **outputs, const hbDNNTensor *inputs, hbDNNHandle_t model,
                   hbDNNInferCtrlParam *control);
int32_t hbDNNWaitTaskDone(hbDNNTaskHandle_t task, int32_t timeout);
int32_t hbDNNReleaseTask(hbDNNTaskHandle_t task);
int32_t hbDNNRelease(hbPackedDNNHandle_t file);
int32_t hbSysAllocCachedMem(hbSysMem *memory, uint32_t size);
int32_t hbSysFlushMem(hbSysMem *memory, int32_t how);
int32_t hbSysFreeMem(hbSysMem *memory);
