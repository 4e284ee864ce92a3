/* Written by prepfold: resizing a frame with the weights of OpenCV or Pillow, as `prepfold pack` does. */
#include <string.h>

#include "internal.h"

/* For each column or row that is kept: the frame's pixels that it reads, and their weights. */
typedef struct {
    int first, kept, count;
    int *places;
    float *weights;
} taps;

struct prepfold_resizer {
    const prepfold_picture *picture;
    int width, height; /* of the frames that the taps are for */
    taps columns, rows;
    uint8_t *decoded; /* one row of NV12, as RGB */
    float *sums;
    int slot_count, *held; /* Rows that are resized already wait in slots. */
    float *slots;
};

static double kernel(prepfold_filter filter, double offset, double sharpness) {
    double d = fabs(offset), a = sharpness;
    if (filter == PREPFOLD_AREA) return offset > -0.5 && offset <= 0.5;
    if (filter == PREPFOLD_BILINEAR) return fmax(1 - d, 0);
    if (d < 1) return ((a + 2) * d - (a + 3)) * d * d + 1;
    return d < 2 ? (((d - 5) * d + 8) * d - 4) * a : 0;
}

static double reach_of(prepfold_filter filter) {
    return filter == PREPFOLD_AREA ? 0.5 : filter == PREPFOLD_BILINEAR ? 1 : 2;
}

/* Each of these fills in the weights for pixel `at` of `size`, and gives the first of the `length` that they are for. */

static int weigh_as_pillow(prepfold_filter filter, int length, int size, int at, int count, float *weights) {
    double scale = (double)length / size, centre = (at + 0.5) * scale, width = fmax(scale, 1), sum = 0;
    int first = prepfold_clamp(centre - reach_of(filter) * width + 0.5, 0, length);
    int end = prepfold_clamp(centre + reach_of(filter) * width + 0.5, 0, length);
    for (int n = 0; n < count; n++) {
        weights[n] = first + n < end ? kernel(filter, (first + n - centre + 0.5) * (1 / width), -0.5) : 0;
        sum += weights[n];
    }
    for (int n = 0; n < count; n++) weights[n] /= sum;
    return first;
}

static int weigh_covered(int length, int size, int at, int count, float *weights) {
    double scale = (double)length / size;
    int first = (int64_t)at * length / size;
    for (int n = 0; n < count; n++)
        weights[n] = fmax(fmin(first + n + 1, (at + 1) * scale) - fmax(first + n, at * scale), 0) / scale;
    return first;
}

static int weigh_area_of_two(int length, int size, int at, float *weights) {
    double growth = (double)size / length;
    int first = at * (1 / growth);
    weights[1] = fmodf(fmaxf(at + 1 - (first + 1) * growth, 0), 1);
    weights[0] = 1 - weights[1];
    return first;
}

static int weigh_as_opencv(prepfold_filter filter, int length, int size, int at, int count, float *weights) {
    double centre = (at + 0.5) * length / size - 0.5;
    int first = (int)floor(centre) + 1 - count / 2;
    for (int n = 0; n < count; n++) weights[n] = kernel(filter, first + n - centre, -0.75);
    return first;
}

static int tap_count(const prepfold_picture *p, double scale, int shrinks) {
    if (scale == 1 || p->filter == PREPFOLD_NEAREST) return 1;
    if (p->antialias) return (int)ceil(2 * reach_of(p->filter) * fmax(scale, 1)) + 1;
    if (p->filter == PREPFOLD_AREA) return shrinks ? (int)ceil(scale) + 1 : 2;
    return 2 * reach_of(p->filter);
}

/* For `length` pixels that become `size`, and start at `offset` in the `room`. */
static void find_taps(taps *t, const prepfold_picture *p, int length, int size, int offset, int room, int shrinks) {
    double scale = (double)length / size, stepped = scale / 2; /* Each library's order of operations decides ties. */
    t->first = offset < 0 ? -offset : 0;
    t->kept = (size < room - offset ? size : room - offset) - t->first;
    t->count = tap_count(p, scale, shrinks);
    for (int n = 0; n < t->first && p->filter == PREPFOLD_NEAREST; n++) stepped += scale;
    for (int n = 0; n < t->kept; n++, stepped += scale) {
        int at = t->first + n, first;
        float *weights = t->weights + n * t->count;
        weights[0] = 1;
        if (length == size) first = at;
        else if (p->filter == PREPFOLD_NEAREST) first = p->antialias ? stepped : at * (1 / ((double)size / length));
        else if (p->antialias) first = weigh_as_pillow(p->filter, length, size, at, t->count, weights);
        else if (p->filter != PREPFOLD_AREA) first = weigh_as_opencv(p->filter, length, size, at, t->count, weights);
        else if (shrinks) first = weigh_covered(length, size, at, t->count, weights);
        else first = weigh_area_of_two(length, size, at, weights);
        for (int k = 0; k < t->count; k++) t->places[n * t->count + k] = prepfold_clamp(first + k, 0, length - 1);
    }
}

prepfold_resizer *prepfold_open_resizer(prepfold_session *s, const prepfold_picture *p) {
    prepfold_resizer *r = prepfold_allocate(s, 1, sizeof *r);
    if (!r) return NULL;
    /* A kernel that grows with the frame reads each of its pixels at most four times. */
    size_t most = p->antialias || p->filter == PREPFOLD_AREA ? 4 * PREPFOLD_LONGEST_SIDE : 0;
    r->picture = p, r->slot_count = p->antialias ? 64 : 4;
    r->columns.places = prepfold_allocate(s, most + 6 * p->width, sizeof(int));
    r->columns.weights = prepfold_allocate(s, most + 6 * p->width, sizeof(float));
    r->rows.places = prepfold_allocate(s, most + 6 * p->height, sizeof(int));
    r->rows.weights = prepfold_allocate(s, most + 6 * p->height, sizeof(float));
    r->decoded = prepfold_allocate(s, PREPFOLD_LONGEST_SIDE, 3);
    r->sums = prepfold_allocate(s, 3 * p->width, sizeof(float));
    r->held = prepfold_allocate(s, r->slot_count, sizeof(int));
    r->slots = prepfold_allocate(s, r->slot_count * 3 * p->width, sizeof(float));
    return r;
}

static const uint8_t *decode_row(const prepfold_frame *frame, int y, uint8_t *rgb) {
    const uint8_t *luma = frame->pixels + (size_t)y * frame->stride;
    const uint8_t *chroma = frame->chroma + (size_t)(y / 2) * frame->stride;
    prepfold_colours c = prepfold_colours_of(frame->yuv);
    float gain = 255 / c.luma, of_v = 510 / c.chroma * (1 - c.red), of_u = 510 / c.chroma * (1 - c.blue);
    float by_red = c.red / (1 - c.red - c.blue), by_blue = c.blue / (1 - c.red - c.blue);
    for (int x = 0; x < frame->width; x++) {
        float gray = (luma[x] - c.black) * gain;
        float blue = (chroma[x & ~1] - 128) * of_u, red = (chroma[x | 1] - 128) * of_v;
        rgb[3 * x] = prepfold_byte(gray + red);
        rgb[3 * x + 1] = prepfold_byte(gray - by_red * red - by_blue * blue);
        rgb[3 * x + 2] = prepfold_byte(gray + blue);
    }
    return rgb;
}

static const float *resized_row(prepfold_resizer *r, const prepfold_frame *frame, int y) {
    const taps *t = &r->columns;
    float *row = r->slots + y % r->slot_count * 3 * t->kept;
    if (r->held[y % r->slot_count] == y) return row;
    r->held[y % r->slot_count] = y;
    const uint8_t *source = frame->pixels + (size_t)y * frame->stride;
    if (frame->format == PREPFOLD_NV12) source = decode_row(frame, y, r->decoded);
    for (int x = 0; x < t->kept; x++) {
        float first = 0, second = 0, third = 0;
        for (int n = x * t->count; n < (x + 1) * t->count; n++) {
            const uint8_t *pixel = source + 3 * t->places[n];
            first += t->weights[n] * pixel[0], second += t->weights[n] * pixel[1], third += t->weights[n] * pixel[2];
        }
        row[3 * x] = first, row[3 * x + 1] = second, row[3 * x + 2] = third;
    }
    /* Pillow goes back to bytes after each axis. */
    for (int n = 0; r->picture->antialias && n < 3 * t->kept; n++) row[n] = prepfold_byte(floorf(row[n] + 0.5f));
    return row;
}

void prepfold_resize(prepfold_resizer *r, const prepfold_frame *frame, prepfold_fit fit, const prepfold_canvas *to) {
    if (frame->width != r->width || frame->height != r->height) {
        int shrinks = fit.width <= frame->width && fit.height <= frame->height;
        find_taps(&r->columns, r->picture, frame->width, fit.width, fit.x, to->width, shrinks);
        find_taps(&r->rows, r->picture, frame->height, fit.height, fit.y, to->height, shrinks);
        r->width = frame->width, r->height = frame->height;
    }
    int values = 3 * r->columns.kept, swap = (frame->format == PREPFOLD_BGR) == to->is_bgr ? 0 : 2;
    for (int n = 0; n < r->slot_count; n++) r->held[n] = -1;
    for (int y = 0; y < r->rows.kept && values > 0; y++) {
        float *sums = r->sums;
        memset(sums, 0, values * sizeof *sums);
        for (int n = y * r->rows.count; n < (y + 1) * r->rows.count; n++) {
            float weight = r->rows.weights[n];
            if (weight == 0) continue;
            const float *row = resized_row(r, frame, r->rows.places[n]);
            for (int k = 0; k < values; k++) sums[k] += weight * row[k];
        }
        for (int k = 0; r->picture->antialias && k < values; k++) sums[k] = floorf(sums[k] + 0.5f);
        uint8_t *pixels = to->pixels + (fit.y + r->rows.first + y) * to->stride + 3 * (fit.x + r->columns.first);
        for (int k = 0; k < values; k += 3) {
            pixels[k] = prepfold_byte(sums[k + swap]);
            pixels[k + 1] = prepfold_byte(sums[k + 1]);
            pixels[k + 2] = prepfold_byte(sums[k + 2 - swap]);
        }
    }
}

void prepfold_pad(const prepfold_canvas *to, prepfold_fit fit, const uint8_t *rgb) {
    const uint8_t colour[3] = {rgb[to->is_bgr ? 2 : 0], rgb[1], rgb[to->is_bgr ? 0 : 2]};
    for (int y = 0; y < to->height; y++) {
        int is_beside = y >= fit.y && y < fit.y + fit.height;
        int left = is_beside ? prepfold_clamp(fit.x, 0, to->width) : 0;
        int right = is_beside ? prepfold_clamp(fit.x + fit.width, 0, to->width) : 0;
        for (int x = 0; x < left; x++) memcpy(to->pixels + y * to->stride + 3 * x, colour, 3);
        for (int x = right; x < to->width; x++) memcpy(to->pixels + y * to->stride + 3 * x, colour, 3);
    }
}
