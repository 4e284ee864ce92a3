/* Stands in for Rockchip's runtime. */
#include "replay.h"
#include "rknn_api.h"

typedef struct {
    replay r;
    rknn_tensor_mem *bound[32];
    size_t sizes[32];
} model;

static const int SIZES[] = {4, 2, 1, 1, 2, 2, 4, 4, 8, 1};

int rknn_init(rknn_context *context, void *path, uint32_t size, uint32_t flags, void *extension) {
    if (fails("rknn_init") || !path || size || flags || extension) return -6;
    model *m = calloc(1, sizeof *m);
    if (!m) return -4;
    read_replay(&m->r);
    *context = (rknn_context)m;
    return 0;
}

int rknn_query(rknn_context context, rknn_query_cmd what, void *answer, uint32_t size) {
    const replay *r = &((model *)context)->r;
    rknn_input_output_num counts = {r->inputs, r->outputs};
    rknn_tensor_attr *attr = answer;
    if (fails("rknn_query")) return -5;
    if (what == RKNN_QUERY_IN_OUT_NUM) return size == sizeof counts ? (memcpy(answer, &counts, size), 0) : -5;
    if (what == RKNN_QUERY_SDK_VERSION) return strcpy(answer, version("9.9.0 (stand-in)")), 0;

    int is_input = what == RKNN_QUERY_INPUT_ATTR || what == RKNN_QUERY_NATIVE_INPUT_ATTR;
    const replayed *t = &r->tensors[attr->index + (is_input ? 0 : r->inputs)];
    attr->n_dims = t->rank, attr->n_elems = 1, attr->type = t->type, attr->zp = t->zero_point, attr->scale = t->scale;
    attr->qnt_type = RKNN_TENSOR_QNT_AFFINE_ASYMMETRIC, attr->w_stride = t->row, attr->size_with_stride = t->size;
    attr->fmt = t->rank != 4 ? RKNN_TENSOR_UNDEFINED : is_input ? RKNN_TENSOR_NHWC : RKNN_TENSOR_NCHW;
    for (int n = 0; n < t->rank; n++) {
        attr->dims[n] = t->dims[attr->fmt == RKNN_TENSOR_NHWC && n ? n % 3 + 1 : n];
        attr->n_elems *= t->dims[n];
    }
    attr->size = attr->n_elems * SIZES[t->type];
    if (what >= RKNN_QUERY_NATIVE_INPUT_ATTR) {
        attr->n_dims = t->native_rank, attr->fmt = t->format;
        for (int n = 0; n < t->native_rank; n++) attr->dims[n] = t->native[n];
    }
    attr->fl = is_input; /* The real runtime knows a tensor by its name. */
    return 0;
}

rknn_tensor_mem *rknn_create_mem(rknn_context context, uint32_t size) {
    rknn_tensor_mem *memory = context && !fails("rknn_create_mem") ? calloc(1, sizeof *memory) : NULL;
    if (!memory) return NULL;
    memory->virt_addr = memset(malloc(size), 0x5a, size), memory->size = size;
    return memory;
}

int rknn_set_io_mem(rknn_context context, rknn_tensor_mem *memory, rknn_tensor_attr *attr) {
    model *m = (model *)context;
    int is_input = attr->fl, number = attr->index + (is_input ? 0 : m->r.inputs);
    const replayed *t = &m->r.tensors[number];
    int is_native = (int)attr->type == t->type && (int)attr->fmt == t->format;
    int converts = is_input && !attr->pass_through;
    if (converts ? attr->fmt != RKNN_TENSOR_NHWC : !is_native) return -5;
    m->sizes[number] = converts ? t->size / SIZES[t->type] * SIZES[attr->type] : t->size;
    if (fails("rknn_set_io_mem") || memory->size < m->sizes[number] || (int)memory->size < t->size) return -5;
    m->bound[number] = memory;
    return 0;
}

int rknn_mem_sync(rknn_context context, rknn_tensor_mem *memory, rknn_mem_sync_mode mode) {
    return context && memory && mode ? 0 : -5;
}

int rknn_run(rknn_context context, void *extension) {
    model *m = (model *)context;
    if (fails("rknn_run") || extension) return -1;
    for (int n = 0; n < m->r.inputs + m->r.outputs; n++)
        exchange(n < m->r.inputs ? n : n - m->r.inputs, n < m->r.inputs, m->bound[n]->virt_addr, m->sizes[n]);
    return 0;
}

int rknn_destroy_mem(rknn_context context, rknn_tensor_mem *memory) {
    free(memory->virt_addr), free(memory);
    return context ? 0 : -7;
}

int rknn_destroy(rknn_context context) { return free((model *)context), 0; }
