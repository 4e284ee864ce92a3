/* Written by prepfold: from a frame of any size to the bytes that an input takes. */
#include <string.h>

#include "internal.h"

typedef struct prepfold_feeder {
    prepfold_resizer *resizer;
    prepfold_canvas canvas; /* the input itself, if that holds packed RGB or BGR bytes */
    uint8_t *encoded;       /* otherwise */
} feeder;

static void set_view(prepfold_session *s, int width, int height, prepfold_fit fit) {
    prepfold_fit in_model = s->spec->in_model;
    prepfold_view view = {width, height, fit.scale_x * in_model.scale_x, fit.scale_y * in_model.scale_y,
                          fit.x * in_model.scale_x + in_model.x, fit.y * in_model.scale_y + in_model.y};
    s->view = view;
}

void prepfold_open_feeders(prepfold_session *s) {
    s->feeders = prepfold_allocate(s, s->spec->picture_count, sizeof(feeder));
    for (int n = 0; s->feeders && n < s->spec->picture_count; n++) {
        const prepfold_picture *p = &s->spec->pictures[n];
        const prepfold_tensor *t = &s->tensors[p->input];
        prepfold_canvas canvas = {t->data, t->row_stride, p->width, p->height, p->encoding == PREPFOLD_AS_BGR};
        int holds_bytes = t->type == PREPFOLD_UINT8 && t->scale == 1 && t->zero_point + p->offset == 0;
        int is_packed = !p->has_channels_last && t->channel_stride == 1 && t->pixel_stride == 3;
        if (p->encoding > PREPFOLD_AS_BGR || !holds_bytes || !is_packed) {
            canvas.pixels = prepfold_allocate(s, (size_t)p->width * p->height, 3);
            canvas.stride = 3 * p->width, canvas.is_bgr = 0;
            s->feeders[n].encoded = prepfold_allocate(s, (size_t)p->width * p->rows, p->channels);
        }
        s->feeders[n].canvas = canvas;
        s->feeders[n].resizer = prepfold_open_resizer(s, p);
        prepfold_fit whole = {p->width, p->height, 0, 0, 1, 1};
        if (n == 0) set_view(s, p->width, p->height, whole);
    }
}

static float gray_of(const uint8_t *rgb, prepfold_colours c) {
    return c.red * rgb[0] + (1 - c.red - c.blue) * rgb[1] + c.blue * rgb[2];
}

static uint8_t luma_of(const uint8_t *rgb, prepfold_colours c) {
    return prepfold_byte(gray_of(rgb, c) * (c.luma / 255) + c.black);
}

/* The mean U and V of some pixels. */
static void chroma_of(const uint8_t *rgb, size_t stride, int width, int height, prepfold_colours c, uint8_t *u,
                      uint8_t *v) {
    float blue = 0, red = 0, gain = c.chroma / 510 / (width * height);
    for (int y = 0; y < height; y++)
        for (int x = 0; x < width; x++) {
            const uint8_t *pixel = rgb + y * stride + 3 * x;
            blue += pixel[2] - gray_of(pixel, c), red += pixel[0] - gray_of(pixel, c);
        }
    *u = prepfold_byte(blue * gain / (1 - c.blue) + 128), *v = prepfold_byte(red * gain / (1 - c.red) + 128);
}

static void encode(const prepfold_picture *p, const uint8_t *rgb, uint8_t *encoded) {
    prepfold_colours c = prepfold_colours_of(p->yuv);
    size_t pixels = (size_t)p->width * p->height, stride = 3 * p->width;
    int swap = p->encoding == PREPFOLD_AS_BGR || p->encoding == PREPFOLD_AS_BGRA ? 2 : 0;
    for (size_t n = 0; n < pixels; n++) {
        uint8_t *to = encoded + n * p->channels;
        const uint8_t *from = rgb + 3 * n;
        if (p->yuv || p->encoding == PREPFOLD_AS_GRAY) to[0] = luma_of(from, c);
        else to[0] = from[swap], to[1] = from[1], to[2] = from[2 - swap];
        if (p->channels == 4) to[3] = 255;
        if (p->encoding == PREPFOLD_AS_YUV444) chroma_of(from, stride, 1, 1, c, to + 1, to + 2);
        if (p->encoding == PREPFOLD_AS_YUYV && n % 2 == 0) chroma_of(from, stride, 2, 1, c, to + 1, to + 3);
    }
    for (size_t n = 0; p->rows > p->height && n < pixels / 4; n++) {
        const uint8_t *from = rgb + n / (p->width / 2) * 2 * stride + n % (p->width / 2) * 6;
        uint8_t *plane = encoded + pixels, *pair = plane + 2 * n;
        if (p->encoding == PREPFOLD_AS_NV12) chroma_of(from, stride, 2, 2, c, pair, pair + 1);
        if (p->encoding == PREPFOLD_AS_NV21) chroma_of(from, stride, 2, 2, c, pair + 1, pair);
        if (p->encoding == PREPFOLD_AS_I420) chroma_of(from, stride, 2, 2, c, plane + n, plane + pixels / 4 + n);
    }
}

static void put_row(prepfold_session *s, const prepfold_picture *p, int y, const uint8_t *bytes) {
    const prepfold_tensor *t = &s->tensors[p->input];
    if (y >= p->height && p->chroma_input != PREPFOLD_NO_TENSOR) t = &s->tensors[p->chroma_input], y -= p->height;
    size_t width = p->width, channels = p->channels, step = t->pixel_stride;
    int shift = p->offset + t->zero_point, fits = shift == (t->type == PREPFOLD_INT8 ? -128 : 0);
    int keeps_bytes = prepfold_size_of(t->type) == 1 && t->scale == 1 && fits;
    for (size_t c = 0; c < channels; c++) {
        if (keeps_bytes && !p->has_channels_last) {
            uint8_t *to = (uint8_t *)t->data + c * t->channel_stride + y * t->row_stride;
            for (size_t x = 0; x < width; x++) to[x * step] = (uint8_t)(bytes[x * channels + c] + shift);
            continue;
        }
        for (size_t x = 0; x < width; x++) {
            size_t position = p->has_channels_last ? (y * width + x) * channels + c : (c * p->rows + y) * width + x;
            prepfold_store(t, position, bytes[x * channels + c] + p->offset);
        }
    }
}

static void feed(prepfold_session *s, int number, const prepfold_frame *frame, prepfold_fit fit) {
    const prepfold_picture *p = &s->spec->pictures[number];
    const feeder *f = &s->feeders[number];
    int keeps_size = fit.width == frame->width && fit.height == frame->height && !fit.x && !fit.y;
    int is_ready = frame->format == PREPFOLD_NV12 && p->encoding == PREPFOLD_AS_NV12 && frame->yuv == p->yuv;
    if (is_ready && keeps_size && frame->width == p->width && frame->height == p->height) {
        for (int y = 0; y < p->height; y++) put_row(s, p, y, frame->pixels + (size_t)y * frame->stride);
        for (int y = 0; y < p->height / 2; y++) put_row(s, p, p->height + y, frame->chroma + (size_t)y * frame->stride);
        return;
    }
    prepfold_pad(&f->canvas, fit, p->padding);
    if (f->encoded || !prepfold_chip_resizes(s, p, frame, fit)) prepfold_resize(f->resizer, frame, fit, &f->canvas);
    if (!f->encoded) return;
    encode(p, f->canvas.pixels, f->encoded);
    for (int y = 0; y < p->rows; y++) put_row(s, p, y, f->encoded + (size_t)y * p->width * p->channels);
}

static const char *problem_of(const prepfold_frame *frame) {
    if (!frame || !frame->pixels) return "has no pixels";
    if ((unsigned)frame->format > PREPFOLD_NV12 || (unsigned)frame->yuv > PREPFOLD_BT709_FULL) return "has no known format";
    if (frame->width < 1 || frame->height < 1) return "has no width or no height";
    if (frame->width > PREPFOLD_LONGEST_SIDE || frame->height > PREPFOLD_LONGEST_SIDE) return "has a side over 16384";
    if (frame->format == PREPFOLD_NV12 && (frame->width % 2 || frame->height % 2)) return "is NV12 with an odd side";
    if (frame->stride && frame->stride < frame->width * (frame->format == PREPFOLD_NV12 ? 1 : 3))
        return "has a stride that is less than a row. Give it in bytes, not in pixels";
    return NULL;
}

prepfold_status prepfold_set_frame(prepfold_session *s, int input, const prepfold_frame *given, prepfold_error *error) {
    int number = 0;
    while (s && number < s->spec->picture_count && s->spec->pictures[number].input != input) number++;
    if (!s || number == s->spec->picture_count)
        return prepfold_fail(error, PREPFOLD_BAD_ARGUMENT, "Input %d takes no frame. Use prepfold_set_values.", input);
    if (problem_of(given)) return prepfold_fail(error, PREPFOLD_BAD_ARGUMENT, "The frame %s.", problem_of(given));

    const prepfold_picture *p = &s->spec->pictures[number];
    prepfold_frame frame = *given;
    if (!frame.stride) frame.stride = frame.width * (frame.format == PREPFOLD_NV12 ? 1 : 3);
    if (!frame.chroma && frame.format == PREPFOLD_NV12) frame.chroma = frame.pixels + (size_t)frame.stride * frame.height;
    if (!frame.yuv) frame.yuv = p->yuv ? p->yuv : PREPFOLD_BT601_VIDEO;
    prepfold_fit fit = prepfold_place(p->rule, frame.width, frame.height, p->width, p->height);
    feed(s, number, &frame, fit);
    if (number == 0) set_view(s, frame.width, frame.height, fit);
    if (p->chroma_input != PREPFOLD_NO_TENSOR) s->is_set[p->chroma_input] = 1;
    s->is_set[input] = 1, s->has_run = 0;
    return PREPFOLD_OK;
}
