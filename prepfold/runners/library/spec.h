/* Written by prepfold: the form in which model.c describes a model. */
#ifndef PREPFOLD_SPEC
#define PREPFOLD_SPEC

#include "fit.h"
#include "prepfold.h"

/* Tensors are numbered through: the chip's inputs, the tail's own inputs, the chip's outputs, and the results. */
enum { PREPFOLD_NO_TENSOR = -1 };

typedef struct {
    const char *name;
    prepfold_type type;
    int batch, channels, height, width, rank;
    int is_staged; /* The vendor's input stage takes it as pixels. */
} prepfold_port;

/* The first three are those of prepfold_format. */
typedef enum {
    PREPFOLD_AS_RGB,
    PREPFOLD_AS_BGR,
    PREPFOLD_AS_NV12,
    PREPFOLD_AS_NV21,
    PREPFOLD_AS_I420,
    PREPFOLD_AS_YUYV,
    PREPFOLD_AS_YUV444,
    PREPFOLD_AS_RGBA,
    PREPFOLD_AS_BGRA,
    PREPFOLD_AS_GRAY
} prepfold_encoding;

typedef enum { PREPFOLD_NEAREST, PREPFOLD_BILINEAR, PREPFOLD_BICUBIC, PREPFOLD_AREA } prepfold_filter;

/* An input that takes frames. */
typedef struct {
    int input, chroma_input;
    prepfold_encoding encoding;
    prepfold_yuv yuv;
    int width, height;
    int rows, channels;    /* once it is encoded */
    int has_channels_last; /* in the tensor's own order of axes */
    int offset;            /* is added to each byte */
    prepfold_fit_rule rule;
    prepfold_filter filter;
    int antialias;
    uint8_t padding[3];
} prepfold_picture;

/* Some channels of one pixel. */
typedef struct {
    int tensor, first, count;
} prepfold_span;

/* `x` holds the spans' values, one after the other, and `row` the row's constants. */
typedef struct {
    int span_count;
    const prepfold_span *spans;
    void (*compute)(const float *x, const float *row, float *out);
} prepfold_formula;

/* Rows of a detector that are decoded alike: one for each pixel of the same channels. */
typedef struct {
    int count, constant_count;
    const float *constants; /* A row's first is its number among all rows. */
    prepfold_formula box;   /* corners in the model's pixels, and the class if the model gives it */
    prepfold_formula extras;
    /* Either a class's score is monotonic in one value of its own and one that all share, or a formula gives all. */
    float (*score)(int k, float own, float shared);
    prepfold_span own, shared;
    prepfold_formula scores;
} prepfold_rows;

typedef struct {
    int group_count;
    const prepfold_rows *groups;
    int score_count, first_class, is_labelled;
    int point_count, prototypes;
} prepfold_objects;

typedef enum { PREPFOLD_AS_IT_IS, PREPFOLD_SIGMOID, PREPFOLD_SOFTMAX } prepfold_activation;

typedef struct {
    int scores, labels;
    prepfold_activation activation;
    int is_multilabel;
} prepfold_ranking;

typedef struct {
    int scores, width, height;
    int has_threshold;
    float threshold;
} prepfold_class_map;

typedef struct {
    int scores, blank;
    const char *const *alphabet;
    int longest; /* of its characters, in bytes */
} prepfold_line;

typedef struct {
    int values, count;
    int map_width, map_height, are_logits; /* of heat maps */
    int step, is_normalized, has_scores;   /* of coordinates */
} prepfold_points;

struct prepfold_spec {
    int has_checksum;
    uint32_t checksum;                  /* the CRC-32 of the chip's model */
    int compiler_major, compiler_minor; /* 0 if unknown */

    int input_count, side_input_count, output_count, result_count;
    const prepfold_port *ports;
    int picture_count;
    const prepfold_picture *pictures;
    int model_width, model_height;
    prepfold_fit in_model; /* where the model itself puts its first picture */

    int makes_results;
    void (*tail)(const void *const inputs[], void *const results[], void *space);
    size_t tail_space;

    int name_count;
    const char *const *names;
    int most_values; /* that a formula reads or gives, or that one row of an answer has */
    const prepfold_objects *objects;
    const prepfold_ranking *ranking;
    const prepfold_class_map *class_map;
    const prepfold_line *line;
    const prepfold_points *points;
};

#endif
