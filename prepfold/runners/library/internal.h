/* Written by prepfold: what the library's parts know of one another. */
#ifndef PREPFOLD_INTERNAL
#define PREPFOLD_INTERNAL

#include "spec.h"

/* A point p of the frame is at p * scale + offset in the model's pixels. */
typedef struct {
    int width, height;
    double scale_x, scale_y, offset_x, offset_y;
} prepfold_view;

/* Packed pixels. */
typedef struct {
    uint8_t *pixels;
    size_t stride;
    int width, height, is_bgr;
} prepfold_canvas;

typedef struct prepfold_resizer prepfold_resizer;

struct prepfold_session {
    const prepfold_spec *spec;
    prepfold_options options;
    prepfold_tensor *tensors, *outputs, *results;
    char *is_set; /* for each input */
    int has_run;
    prepfold_view view;
    float *values; /* room for twice the spec's most_values */
    void **tail_inputs, **tail_results, *tail_space;

    struct prepfold_chip *chip;
    struct prepfold_feeder *feeders;
    struct prepfold_detector *detector;
    struct prepfold_reader *reader;

    void *allocations;
    int is_out_of_memory;
};

/* session.c */
void *prepfold_allocate(prepfold_session *session, size_t count, size_t size); /* Zeroed, and freed on closing. */
#ifdef __GNUC__
__attribute__((format(printf, 3, 4)))
#endif
prepfold_status prepfold_fail(prepfold_error *error, prepfold_status status, const char *format, ...);
prepfold_status prepfold_other_model(prepfold_error *error, const char *what);

/* tensor.c. A pixel is counted through the batch and the rows. */
size_t prepfold_size_of(prepfold_type type);
int prepfold_pixels(const prepfold_tensor *tensor);
size_t prepfold_extent(const prepfold_tensor *tensor); /* in bytes */
void prepfold_lay_out_planar(prepfold_tensor *tensor, int channels, int height, int width);
void prepfold_lay_out_packed(prepfold_tensor *tensor, int channels, int height, int width);
void prepfold_gather(const prepfold_tensor *tensor, int first, int count, int pixel, float *values);
void prepfold_copy(const prepfold_tensor *tensor, void *dense, prepfold_type type);
void prepfold_store(const prepfold_tensor *tensor, size_t position, double value);

/* resize.c and frame.c */
prepfold_resizer *prepfold_open_resizer(prepfold_session *session, const prepfold_picture *picture);
void prepfold_pad(const prepfold_canvas *canvas, prepfold_fit fit, const uint8_t *rgb);
void prepfold_resize(prepfold_resizer *resizer, const prepfold_frame *frame, prepfold_fit fit,
                     const prepfold_canvas *canvas);
void prepfold_open_feeders(prepfold_session *session);

/* objects.c and answers.c */
void prepfold_open_detector(prepfold_session *session);
void prepfold_detect(prepfold_session *session, prepfold_answers *answers);
void prepfold_open_reader(prepfold_session *session);
void prepfold_answer(prepfold_session *session, prepfold_answers *answers);

/* chip.c, the vendor's part. Opening gives the chip's inputs and outputs their data, types and layouts. */
prepfold_status prepfold_open_chip(prepfold_session *session, const char *path, prepfold_error *error);
prepfold_status prepfold_run_chip(prepfold_session *session, prepfold_error *error);
void prepfold_close_chip(prepfold_session *session); /* also one that opened only in part */
/* Whether image hardware has resized the frame into the input, which holds packed RGB or BGR bytes. */
int prepfold_chip_resizes(prepfold_session *session, const prepfold_picture *picture, const prepfold_frame *frame,
                          prepfold_fit fit);

/* Red's and blue's shares of the luma, and the levels that the luma and the chroma span. */
typedef struct {
    float red, blue, black, luma, chroma;
} prepfold_colours;

static inline prepfold_colours prepfold_colours_of(prepfold_yuv yuv) {
    prepfold_colours colours = {0.299f, 0.114f, 0, 255, 255};
    if (yuv == PREPFOLD_BT709_VIDEO || yuv == PREPFOLD_BT709_FULL) colours.red = 0.2126f, colours.blue = 0.0722f;
    if (yuv == PREPFOLD_BT601_VIDEO || yuv == PREPFOLD_BT709_VIDEO)
        colours.black = 16, colours.luma = 219, colours.chroma = 224;
    return colours;
}

static inline double prepfold_clamp(double value, double low, double high) {
    return value > low ? (value < high ? value : high) : low;
}

static inline uint8_t prepfold_byte(float value) { return value > 0 ? (value < 255 ? lrintf(value) : 255) : 0; }

static inline prepfold_point prepfold_in_frame(const prepfold_view *view, double x, double y, float score) {
    prepfold_point point = {(x - view->offset_x) / view->scale_x, (y - view->offset_y) / view->scale_y, score};
    return point;
}

#endif
