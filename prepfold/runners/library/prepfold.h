/* Written by prepfold: a frame in, a model's answers out. C99 for GCC or Clang, and usable from C++.
 *
 * Only prepfold_open allocates. Sessions share nothing, so each thread may have its own.
 * This code has run against stand-ins for the vendors' runtimes, and never on a board: start with the self-test.
 */
#ifndef PREPFOLD_LIBRARY
#define PREPFOLD_LIBRARY

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct prepfold_spec prepfold_spec; /* What prepfold knows of one model. */
typedef struct prepfold_session prepfold_session;

typedef enum {
    PREPFOLD_OK,
    PREPFOLD_BAD_ARGUMENT,
    PREPFOLD_BAD_FILE,
    PREPFOLD_WRONG_MODEL,
    PREPFOLD_OLD_RUNTIME,
    PREPFOLD_RUNTIME_FAILED,
    PREPFOLD_NO_MEMORY
} prepfold_status;

/* The cause and the cure. Every function takes NULL in its place. */
typedef struct {
    char text[400];
} prepfold_error;

/* A 0 stands for the default. */
typedef struct {
    float min_score;   /* 0.25 */
    float max_overlap; /* 0.45: the intersection over union from which the weaker of two boxes goes */
    int max_objects;   /* 300 */
    int skip_checks;   /* of the file's checksum and the runtime's version, as for a model that you compiled again */
} prepfold_options;

typedef enum { PREPFOLD_RGB, PREPFOLD_BGR, PREPFOLD_NV12 } prepfold_format;

typedef enum {
    PREPFOLD_USUAL_YUV, /* the model's own if it takes YUV, and otherwise BT.601 in video range */
    PREPFOLD_BT601_VIDEO,
    PREPFOLD_BT601_FULL,
    PREPFOLD_BT709_VIDEO,
    PREPFOLD_BT709_FULL
} prepfold_yuv;

#define PREPFOLD_LONGEST_SIDE 16384

typedef struct {
    prepfold_format format;
    int width, height;
    const uint8_t *pixels;
    int stride;            /* bytes from row to row; 0 if there is no padding */
    const uint8_t *chroma; /* of NV12, with the same stride; NULL if it follows the last row */
    prepfold_yuv yuv;
    int fd; /* the DMA buffer that starts at `pixels`, for image hardware; 0 if there is none */
} prepfold_frame;

typedef struct {
    int number;
    const char *name; /* UTF-8; NULL if nothing names it */
    float score;
} prepfold_class;

/* Places are in the frame's own pixels. */
typedef struct {
    float x, y, score;
} prepfold_point;

typedef struct {
    prepfold_class kind;
    float left, top, right, bottom;
    int point_count;
    const prepfold_point *points;
} prepfold_object;

/* What the model does not answer is empty. The best come first. All holds until the session's next run. */
typedef struct {
    int class_count, object_count, point_count, character_count;
    const prepfold_class *classes;
    const prepfold_object *objects;
    const prepfold_point *points;
    const int *characters;
    const char *text; /* UTF-8; NULL if nothing names the characters */
    int has_masks, has_class_map;
} prepfold_answers;

/* `options` may be NULL. After a failure there is nothing to close. */
prepfold_status prepfold_open(prepfold_session **session, const prepfold_spec *spec, const char *path,
                              const prepfold_options *options, prepfold_error *error);

/* With NULL for `frame`, the inputs stay as they were set. */
prepfold_status prepfold_run(prepfold_session *session, const prepfold_frame *frame, prepfold_answers *answers,
                             prepfold_error *error);

void prepfold_close(prepfold_session *session);

/* These fill a map of the last frame's size, with no padding. A mask is 1 on the object; a class is -1 where the
 * model did not look. */
prepfold_status prepfold_draw_mask(prepfold_session *session, int object, uint8_t *mask, prepfold_error *error);
prepfold_status prepfold_draw_classes(prepfold_session *session, int16_t *classes, prepfold_error *error);

/* NULL if nothing names it. */
const char *prepfold_class_name(const prepfold_session *session, int number);

/* Further inputs, which keep their values from run to run. Values are in the order of the ONNX model. */
prepfold_status prepfold_set_frame(prepfold_session *session, int input, const prepfold_frame *frame,
                                   prepfold_error *error);
prepfold_status prepfold_set_values(prepfold_session *session, int input, const float *values, size_t count,
                                    prepfold_error *error);

typedef enum {
    PREPFOLD_FLOAT32,
    PREPFOLD_FLOAT16,
    PREPFOLD_FLOAT64,
    PREPFOLD_INT8,
    PREPFOLD_UINT8,
    PREPFOLD_INT16,
    PREPFOLD_UINT16,
    PREPFOLD_INT32,
    PREPFOLD_UINT32,
    PREPFOLD_INT64
} prepfold_type;

/* A tensor where it lies, in any layout. A value is (element - zero_point) * scale, and element [n, c, y, x] is number
 *   n * batch_stride + c / block * block_stride + c % block * channel_stride + y * row_stride + x * pixel_stride. */
typedef struct {
    const char *name;
    prepfold_type type;
    int batch, channels, height, width;
    void *data;
    float scale;
    int zero_point, block;
    size_t batch_stride, block_stride, channel_stride, row_stride, pixel_stride;
} prepfold_tensor;

/* Each gives NULL past the last. Outputs are the chip's, and results those of the original model. A detector whose
 * boxes are decoded row by row has no results. */
const prepfold_tensor *prepfold_input(const prepfold_session *session, int number);
const prepfold_tensor *prepfold_output(const prepfold_session *session, int number);
const prepfold_tensor *prepfold_result(const prepfold_session *session, int number);

size_t prepfold_count(const prepfold_tensor *tensor);

/* All its values, in the order of the ONNX model. */
void prepfold_read(const prepfold_tensor *tensor, float *values);

#ifdef __cplusplus
}
#endif

#endif
