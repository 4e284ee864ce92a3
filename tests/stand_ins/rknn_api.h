/* The part of Rockchip's interface that the stand-in has, by the names in the RKNNRT API reference. */
#include <stdint.h>

typedef uintptr_t rknn_context;
typedef enum {
    RKNN_QUERY_IN_OUT_NUM, RKNN_QUERY_INPUT_ATTR, RKNN_QUERY_OUTPUT_ATTR, RKNN_QUERY_SDK_VERSION = 5,
    RKNN_QUERY_NATIVE_INPUT_ATTR = 8, RKNN_QUERY_NATIVE_OUTPUT_ATTR
} rknn_query_cmd;
typedef enum {
    RKNN_TENSOR_FLOAT32, RKNN_TENSOR_FLOAT16, RKNN_TENSOR_INT8, RKNN_TENSOR_UINT8, RKNN_TENSOR_INT16,
    RKNN_TENSOR_UINT16, RKNN_TENSOR_INT32, RKNN_TENSOR_UINT32, RKNN_TENSOR_INT64, RKNN_TENSOR_BOOL
} rknn_tensor_type;
typedef enum { RKNN_TENSOR_QNT_NONE, RKNN_TENSOR_QNT_DFP, RKNN_TENSOR_QNT_AFFINE_ASYMMETRIC } rknn_tensor_qnt_type;
typedef enum { RKNN_TENSOR_NCHW, RKNN_TENSOR_NHWC, RKNN_TENSOR_NC1HWC2, RKNN_TENSOR_UNDEFINED } rknn_tensor_format;
typedef enum { RKNN_MEMORY_SYNC_TO_DEVICE = 1 } rknn_mem_sync_mode;
typedef struct { uint32_t n_input, n_output; } rknn_input_output_num;
typedef struct { char api_version[256], drv_version[256]; } rknn_sdk_version;
typedef struct { void *virt_addr; int32_t fd, offset; uint32_t size; } rknn_tensor_mem;
typedef struct {
    uint32_t index, n_dims, dims[16], n_elems, size, w_stride, size_with_stride;
    rknn_tensor_format fmt;
    rknn_tensor_type type;
    rknn_tensor_qnt_type qnt_type;
    int8_t fl;
    int32_t zp;
    float scale;
    uint8_t pass_through;
} rknn_tensor_attr;

/* RV1106 has no more than these: neither rknn_inputs_set nor rknn_outputs_get. */
int rknn_init(rknn_context *context, void *model, uint32_t size, uint32_t flags, void *extension);
int rknn_query(rknn_context context, rknn_query_cmd what, void *answer, uint32_t size);
rknn_tensor_mem *rknn_create_mem(rknn_context context, uint32_t size);
int rknn_set_io_mem(rknn_context context, rknn_tensor_mem *memory, rknn_tensor_attr *attr);
int rknn_mem_sync(rknn_context context, rknn_tensor_mem *memory, rknn_mem_sync_mode mode);
int rknn_run(rknn_context context, void *extension);
int rknn_destroy_mem(rknn_context context, rknn_tensor_mem *memory);
int rknn_destroy(rknn_context context);
