/* Written by prepfold: reading and writing tensors of any type and layout. */
#include "internal.h"

size_t prepfold_size_of(prepfold_type type) {
    static const size_t sizes[] = {4, 2, 8, 1, 1, 2, 2, 4, 4, 8};
    return sizes[type];
}

int prepfold_pixels(const prepfold_tensor *t) { return t->batch * t->height * t->width; }

size_t prepfold_count(const prepfold_tensor *t) { return (size_t)prepfold_pixels(t) * t->channels; }

/* The lengths include any padding. */
void prepfold_lay_out_planar(prepfold_tensor *t, int channels, int height, int width) {
    t->block = channels, t->pixel_stride = 1, t->row_stride = width;
    t->channel_stride = t->row_stride * height;
    t->batch_stride = t->block_stride = t->channel_stride * channels;
}

void prepfold_lay_out_packed(prepfold_tensor *t, int channels, int height, int width) {
    t->block = channels, t->channel_stride = 1, t->pixel_stride = channels;
    t->row_stride = t->pixel_stride * width;
    t->batch_stride = t->block_stride = t->row_stride * height;
}

static size_t channel_offset(const prepfold_tensor *t, int channel) {
    return channel / t->block * t->block_stride + channel % t->block * t->channel_stride;
}

static size_t pixel_offset(const prepfold_tensor *t, int pixel) {
    if (t->batch == 1 && t->row_stride == t->width * t->pixel_stride) return pixel * t->pixel_stride;
    int row = pixel / t->width, item = t->batch == 1 ? 0 : row / t->height;
    return item * t->batch_stride + (row - item * t->height) * t->row_stride + pixel % t->width * t->pixel_stride;
}

size_t prepfold_extent(const prepfold_tensor *t) {
    size_t last = channel_offset(t, t->channels - 1) + pixel_offset(t, prepfold_pixels(t) - 1);
    return (last + 1) * prepfold_size_of(t->type);
}

static float from_half(uint16_t bits) {
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    float value = (exponent ? fraction + 1024 : 2 * fraction) * (float)(1u << exponent) * 0x1p-25f;
    if (exponent == 31) value = fraction ? NAN : INFINITY;
    return bits >> 15 ? -value : value;
}

static uint16_t to_half(double value) {
    double size = fabs(value);
    int sign = signbit(value) ? 0x8000 : 0, exponent = -13;
    if (!(size < 65520)) return sign | (isnan(size) ? 0x7e00 : 0x7c00);
    if (size >= 0x1p-14) frexp(size, &exponent);
    return sign | (((exponent + 13) << 10) + lrint(ldexp(size, 11 - exponent)));
}

static double load(const prepfold_tensor *t, size_t at) {
    double element = 0;
    switch (t->type) {
    case PREPFOLD_FLOAT32: return ((const float *)t->data)[at];
    case PREPFOLD_FLOAT16: return from_half(((const uint16_t *)t->data)[at]);
    case PREPFOLD_FLOAT64: return ((const double *)t->data)[at];
    case PREPFOLD_INT8: element = ((const int8_t *)t->data)[at]; break;
    case PREPFOLD_UINT8: element = ((const uint8_t *)t->data)[at]; break;
    case PREPFOLD_INT16: element = ((const int16_t *)t->data)[at]; break;
    case PREPFOLD_UINT16: element = ((const uint16_t *)t->data)[at]; break;
    case PREPFOLD_INT32: element = ((const int32_t *)t->data)[at]; break;
    case PREPFOLD_UINT32: element = ((const uint32_t *)t->data)[at]; break;
    case PREPFOLD_INT64: element = (double)((const int64_t *)t->data)[at]; break;
    }
    return (element - t->zero_point) * t->scale;
}

static void save(void *data, prepfold_type type, size_t at, double element) {
    switch (type) {
    case PREPFOLD_FLOAT32: ((float *)data)[at] = (float)element; break;
    case PREPFOLD_FLOAT16: ((uint16_t *)data)[at] = to_half(element); break;
    case PREPFOLD_FLOAT64: ((double *)data)[at] = element; break;
    case PREPFOLD_INT8: ((int8_t *)data)[at] = prepfold_clamp(rint(element), INT8_MIN, INT8_MAX); break;
    case PREPFOLD_UINT8: ((uint8_t *)data)[at] = prepfold_clamp(rint(element), 0, UINT8_MAX); break;
    case PREPFOLD_INT16: ((int16_t *)data)[at] = prepfold_clamp(rint(element), INT16_MIN, INT16_MAX); break;
    case PREPFOLD_UINT16: ((uint16_t *)data)[at] = prepfold_clamp(rint(element), 0, UINT16_MAX); break;
    case PREPFOLD_INT32: ((int32_t *)data)[at] = prepfold_clamp(rint(element), INT32_MIN, INT32_MAX); break;
    case PREPFOLD_UINT32: ((uint32_t *)data)[at] = prepfold_clamp(rint(element), 0, UINT32_MAX); break;
    case PREPFOLD_INT64: ((int64_t *)data)[at] = prepfold_clamp(rint(element), -0x1p62, 0x1p62); break;
    }
}

void prepfold_gather(const prepfold_tensor *t, int first, int count, int pixel, float *values) {
    int skipped = first < t->block ? 0 : first / t->block, lane = first - skipped * t->block, zero_point = t->zero_point;
    size_t at = pixel_offset(t, pixel) + skipped * t->block_stride;
    float scale = t->scale;
    while (count > 0) {
        int some = count < t->block - lane ? count : t->block - lane;
        if (t->type == PREPFOLD_INT8 && t->channel_stride == 1) {
            const int8_t *codes = (const int8_t *)t->data + at + lane;
            for (int n = 0; n < some; n++) values[n] = (codes[n] - zero_point) * scale;
        } else {
            for (int n = 0; n < some; n++) values[n] = (float)load(t, at + (lane + n) * t->channel_stride);
        }
        values += some, count -= some, at += t->block_stride, lane = 0;
    }
}

void prepfold_copy(const prepfold_tensor *t, void *dense, prepfold_type type) {
    size_t position = 0;
    for (int n = 0; n < t->batch; n++)
        for (int c = 0; c < t->channels; c++)
            for (int y = 0; y < t->height; y++) {
                size_t at = n * t->batch_stride + channel_offset(t, c) + y * t->row_stride;
                for (int x = 0; x < t->width; x++) save(dense, type, position++, load(t, at + x * t->pixel_stride));
            }
}

void prepfold_read(const prepfold_tensor *t, float *values) { prepfold_copy(t, values, PREPFOLD_FLOAT32); }

void prepfold_store(const prepfold_tensor *t, size_t position, double value) {
    size_t plane = (size_t)t->height * t->width, planes = position / plane;
    int channel = planes % t->channels, pixel = planes / t->channels * plane + position % plane;
    save(t->data, t->type, channel_offset(t, channel) + pixel_offset(t, pixel), value / t->scale + t->zero_point);
}
