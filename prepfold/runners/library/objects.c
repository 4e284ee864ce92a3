/* Written by prepfold: a detector's objects. Scores are tested as the chip left them, and little else is decoded. */
#include <string.h>

#include "internal.h"

enum { LEVELS = 256, LANES = 16, STRIP = 128 };

/* GCC and Clang make one instruction of an operation on these, with NEON or SSE2. */
typedef int8_t lanes __attribute__((vector_size(LANES), aligned(1), may_alias));
typedef uint64_t halves __attribute__((vector_size(LANES)));

/* Some channels of an int8 tensor in blocks of 8 or 16, and a gate for each lane of each block. */
typedef struct {
    const int8_t *codes;
    size_t block_stride;
    int block, block_count, skipped;
    int8_t *gates; /* Blocks of 8 have theirs twice, for two pixels. */
} sieve;

/* A value at or below its gate cannot make a score that passes. */
typedef struct {
    float *own, shared;
    int has_sieves;
    sieve own_sieve, shared_sieve;
} gates;

typedef struct {
    float score;
    int number, kind, group, row;
} candidate;

typedef struct prepfold_detector {
    gates *gates;
    candidate *candidates; /* a heap, once all are found */
    int candidate_count, object_count;
    prepfold_object *objects;
    candidate *origins; /* of the objects */
    prepfold_point *points;
    float *mask_logits;
} detector;

/* All the values of an int8 tensor. For any other, a ladder that is fine where scores and their logits lie. */
static float level_of(const prepfold_tensor *t, int level) {
    if (t->type == PREPFOLD_INT8) return (level - 128 - t->zero_point) * t->scale;
    return level == 0 ? -1e18f : level == LEVELS - 1 ? 1e18f : (level - 128) / 8.0f;
}

/* How many of one value's lowest levels fail, whatever the other is. A score is at its best at one of the other's ends. */
static int failing_levels(const prepfold_session *s, const prepfold_rows *g, int k, int of_shared) {
    const prepfold_tensor *own = &s->tensors[g->own.tensor];
    const prepfold_tensor *shared = g->shared.count ? &s->tensors[g->shared.tensor] : own;
    for (int level = 0; level < LEVELS; level++)
        for (int end = 0; end < LEVELS; end += LEVELS - 1) {
            float score = g->score(k, level_of(own, of_shared ? end : level), level_of(shared, of_shared ? level : end));
            if (!(score < s->options.min_score)) return level;
        }
    return LEVELS;
}

static int is_in_blocks(const prepfold_tensor *t) {
    int is_blocked = (t->block == 8 || t->block == LANES) && t->channel_stride == 1 && (int)t->pixel_stride == t->block;
    return t->type == PREPFOLD_INT8 && is_blocked && t->batch == 1 && t->row_stride == t->width * t->pixel_stride;
}

/* At first nothing passes it. */
static sieve open_sieve(prepfold_session *s, prepfold_span span) {
    const prepfold_tensor *t = &s->tensors[span.tensor];
    int skipped = span.first % t->block, blocks = (skipped + span.count + t->block - 1) / t->block;
    sieve made = {(int8_t *)t->data + span.first / t->block * t->block_stride, t->block_stride, t->block, blocks, skipped,
                  prepfold_allocate(s, blocks, LANES)};
    if (made.gates) memset(made.gates, INT8_MAX, (size_t)blocks * LANES);
    return made;
}

static void set_gate(sieve *v, int channel, int failing) {
    int block = (v->skipped + channel) / v->block;
    for (int lane = (v->skipped + channel) % v->block; v->gates && lane < LANES; lane += v->block)
        v->gates[block * LANES + lane] = failing - 129;
}

static void find_gates(prepfold_session *s, const prepfold_rows *g, gates *found) {
    const prepfold_tensor *own = &s->tensors[g->own.tensor];
    const prepfold_tensor *shared = g->shared.count ? &s->tensors[g->shared.tensor] : own;
    int shared_levels = g->shared.count ? LEVELS : 0;
    found->has_sieves = is_in_blocks(own) && is_in_blocks(shared) && prepfold_pixels(shared) >= g->count;
    if (found->has_sieves) found->own_sieve = open_sieve(s, g->own);
    if (found->has_sieves && g->shared.count) found->shared_sieve = open_sieve(s, g->shared);
    if (!(found->own = prepfold_allocate(s, g->own.count, sizeof(float)))) return;
    for (int k = 0; k < g->own.count; k++) {
        int levels = failing_levels(s, g, k, 0);
        found->own[k] = levels ? level_of(own, levels - 1) : -INFINITY;
        found->has_sieves &= levels > 0; /* No code lies below the lowest. */
        if (found->has_sieves) set_gate(&found->own_sieve, k, levels);
        if (shared_levels && (levels = failing_levels(s, g, k, 1)) < shared_levels) shared_levels = levels;
    }
    found->shared = shared_levels ? level_of(shared, shared_levels - 1) : -INFINITY;
    if (g->shared.count && !shared_levels) found->has_sieves = 0;
    if (g->shared.count && found->has_sieves) set_gate(&found->shared_sieve, 0, shared_levels);
}

void prepfold_open_detector(prepfold_session *s) {
    const prepfold_objects *spec = s->spec->objects;
    detector *d = s->detector = prepfold_allocate(s, 1, sizeof *d);
    int rows = 0;
    if (!d || !(d->gates = prepfold_allocate(s, spec->group_count, sizeof(gates)))) return;
    for (int n = 0; n < spec->group_count; n++) {
        rows += spec->groups[n].count;
        if (spec->groups[n].score) find_gates(s, &spec->groups[n], &d->gates[n]);
    }
    if (s->options.max_objects > rows) s->options.max_objects = rows;
    d->candidates = prepfold_allocate(s, rows, sizeof(candidate));
    d->objects = prepfold_allocate(s, s->options.max_objects, sizeof(prepfold_object));
    d->origins = prepfold_allocate(s, s->options.max_objects, sizeof(candidate));
    d->points = prepfold_allocate(s, (size_t)s->options.max_objects * spec->point_count, sizeof(prepfold_point));
    if (spec->prototypes != PREPFOLD_NO_TENSOR)
        d->mask_logits = prepfold_allocate(s, prepfold_pixels(&s->tensors[spec->prototypes]), sizeof(float));
}

static void gather(const prepfold_session *s, prepfold_span span, int row, float *values) {
    const prepfold_tensor *t = &s->tensors[span.tensor];
    prepfold_gather(t, span.first, span.count, prepfold_pixels(t) == 1 ? 0 : row, values);
}

/* The result lies in the second half of the session's values. */
static const float *compute(const prepfold_session *s, const prepfold_rows *g, const prepfold_formula *f, int row) {
    float *x = s->values, *out = s->values + s->spec->most_values;
    for (int n = 0; n < f->span_count; x += f->spans[n++].count) gather(s, f->spans[n], row, x);
    f->compute(s->values, g->constants + (size_t)row * g->constant_count, out);
    return out;
}

static void offer(prepfold_session *s, int group, int row, int kind, float score) {
    const prepfold_rows *g = &s->spec->objects->groups[group];
    if (score < s->options.min_score) return;
    candidate found = {score, (int)g->constants[(size_t)row * g->constant_count], kind, group, row};
    s->detector->candidates[s->detector->candidate_count++] = found;
}

/* The first strip, from this byte on, in which a code is above its gate. A last one that is not whole always counts. */
static size_t next_strip(const sieve *v, size_t at, size_t end) {
    for (; at + STRIP <= end; at += STRIP) {
        halves above = {0, 0};
        for (int block = 0; block < v->block_count; block++) {
            const lanes *codes = (const lanes *)(v->codes + block * v->block_stride + at);
            lanes gate = ((const lanes *)v->gates)[block];
            for (int n = 0; n < STRIP / LANES; n++) above |= (halves)(codes[n] > gate);
        }
        if (above[0] | above[1]) break;
    }
    return at;
}

/* One bit for each of a pixel's lanes in which the code is above its gate: that of 8 * lane, or of 8 * (lane - 8) + 1. */
static inline uint64_t lanes_above(const sieve *v, int block, const int8_t *codes) {
    halves loaded = {0, 0};
    if (v->block == LANES) memcpy(&loaded, codes, LANES);
    else memcpy(&loaded, codes, 8);
    halves above = (halves)((lanes)loaded > ((const lanes *)v->gates)[block]) & UINT64_C(0x0101010101010101);
    return v->block == LANES ? above[0] | above[1] << 1 : above[0];
}

static void score_codes(prepfold_session *s, int group, int row, float shared) {
    const prepfold_rows *g = &s->spec->objects->groups[group];
    const prepfold_tensor *t = &s->tensors[g->own.tensor];
    const sieve *v = &s->detector->gates[group].own_sieve;
    const int8_t *codes = v->codes + (size_t)row * v->block;
    float best = -INFINITY;
    int kind = 0;
    for (int block = 0; block < v->block_count; block++, codes += v->block_stride)
        for (uint64_t bits = lanes_above(v, block, codes); bits; bits &= bits - 1) {
            int bit = __builtin_ctzll(bits), lane = bit / 8 + bit % 8 * 8, k = block * v->block + lane - v->skipped;
            float score = g->score(k, (codes[lane] - t->zero_point) * t->scale, shared);
            if (score > best || (score == best && k < kind)) best = score, kind = k;
        }
    offer(s, group, row, kind, best);
}

static void scan_codes(prepfold_session *s, int group) {
    const prepfold_rows *g = &s->spec->objects->groups[group];
    const gates *gate = &s->detector->gates[group];
    const sieve *v = g->shared.count ? &gate->shared_sieve : &gate->own_sieve;
    const prepfold_tensor *t = &s->tensors[g->shared.tensor];
    size_t end = (size_t)g->count * v->block;
    for (size_t strip = next_strip(v, 0, end); strip < end; strip = next_strip(v, strip + STRIP, end)) {
        int row = v->block == LANES ? strip / LANES : strip / 8;
        for (size_t at = strip; at < end && at < strip + STRIP; at += v->block, row++) {
            int code = v->codes[at + v->skipped];
            if (!g->shared.count) score_codes(s, group, row, 0);
            else if (code > v->gates[v->skipped]) score_codes(s, group, row, (code - t->zero_point) * t->scale);
        }
    }
}

static void scan_values(prepfold_session *s, int group) {
    const prepfold_rows *g = &s->spec->objects->groups[group];
    const gates *gate = &s->detector->gates[group];
    for (int row = 0; row < g->count; row++) {
        float best = -INFINITY, shared = 0;
        int kind = 0;
        if (g->shared.count) gather(s, g->shared, row, &shared);
        if (shared <= gate->shared) continue;
        gather(s, g->own, row, s->values);
        for (int k = 0; k < g->own.count; k++) {
            float score = s->values[k] > gate->own[k] ? g->score(k, s->values[k], shared) : -INFINITY;
            if (score > best) best = score, kind = k;
        }
        offer(s, group, row, kind, best);
    }
}

static void scan_scores(prepfold_session *s, int group) {
    const prepfold_rows *g = &s->spec->objects->groups[group];
    for (int row = 0; row < g->count; row++) {
        const float *scores = compute(s, g, &g->scores, row);
        float best = -INFINITY;
        int kind = 0;
        for (int k = 0; k < s->spec->objects->score_count; k++)
            if (scores[k] > best) best = scores[k], kind = k;
        offer(s, group, row, kind, best);
    }
}

static int is_better(const candidate *a, const candidate *b) {
    return a->score > b->score || (a->score == b->score && a->number < b->number);
}

static void sift_down(candidate *heap, int count, int at) {
    candidate sinking = heap[at];
    for (int child; (child = 2 * at + 1) < count; at = child) {
        if (child + 1 < count && is_better(&heap[child + 1], &heap[child])) child++;
        if (!is_better(&heap[child], &sinking)) break;
        heap[at] = heap[child];
    }
    heap[at] = sinking;
}

static inline float least(float a, float b) { return a < b ? a : b; }
static inline float most(float a, float b) { return a > b ? a : b; }

static int is_suppressed(const prepfold_session *s, const prepfold_object *a) {
    for (int n = 0; n < s->detector->object_count; n++) {
        const prepfold_object *b = &s->detector->objects[n];
        if (b->kind.number != a->kind.number) continue;
        float width = least(a->right, b->right) - most(a->left, b->left);
        float height = least(a->bottom, b->bottom) - most(a->top, b->top), shared = width * height;
        float both = (a->right - a->left) * (a->bottom - a->top) + (b->right - b->left) * (b->bottom - b->top);
        if (width > 0 && height > 0 && shared >= s->options.max_overlap * (both - shared)) return 1;
    }
    return 0;
}

/* Boxes are decoded from the best down, and only until there are enough. */
static void suppress(prepfold_session *s) {
    const prepfold_objects *spec = s->spec->objects;
    detector *d = s->detector;
    for (int n = d->candidate_count / 2 - 1; n >= 0; n--) sift_down(d->candidates, d->candidate_count, n);
    while (d->candidate_count && d->object_count < s->options.max_objects) {
        candidate best = d->candidates[0];
        d->candidates[0] = d->candidates[--d->candidate_count];
        sift_down(d->candidates, d->candidate_count, 0);
        const float *box = compute(s, &spec->groups[best.group], &spec->groups[best.group].box, best.row);
        int kind = spec->is_labelled ? lrint(prepfold_clamp(box[4], -1e9, 1e9)) : spec->first_class + best.kind;
        prepfold_object object = {{kind, NULL, best.score}, box[0], box[1], box[2], box[3], spec->point_count, NULL};
        if (!isfinite(box[0] + box[1] + box[2] + box[3]) || is_suppressed(s, &object)) continue;
        d->origins[d->object_count] = best;
        d->objects[d->object_count++] = object;
    }
}

static const float *extras_of(const prepfold_session *s, int object) {
    const candidate *origin = &s->detector->origins[object];
    const prepfold_rows *g = &s->spec->objects->groups[origin->group];
    return compute(s, g, &g->extras, origin->row);
}

static void finish(prepfold_session *s, int number) {
    prepfold_object *o = &s->detector->objects[number];
    prepfold_point from = prepfold_in_frame(&s->view, o->left, o->top, 0);
    prepfold_point to = prepfold_in_frame(&s->view, o->right, o->bottom, 0);
    o->left = prepfold_clamp(from.x, 0, s->view.width), o->top = prepfold_clamp(from.y, 0, s->view.height);
    o->right = prepfold_clamp(to.x, 0, s->view.width), o->bottom = prepfold_clamp(to.y, 0, s->view.height);
    o->kind.name = prepfold_class_name(s, o->kind.number);
    if (!o->point_count) return;
    prepfold_point *points = s->detector->points + (size_t)number * o->point_count;
    const float *x = extras_of(s, number);
    for (int n = 0; n < o->point_count; n++, x += 3) points[n] = prepfold_in_frame(&s->view, x[0], x[1], x[2]);
    o->points = points;
}

void prepfold_detect(prepfold_session *s, prepfold_answers *answers) {
    const prepfold_objects *spec = s->spec->objects;
    detector *d = s->detector;
    d->candidate_count = d->object_count = 0;
    for (int group = 0; group < spec->group_count; group++) {
        if (!spec->groups[group].score) scan_scores(s, group);
        else if (d->gates[group].has_sieves) scan_codes(s, group);
        else scan_values(s, group);
    }
    suppress(s);
    for (int n = 0; n < d->object_count; n++) finish(s, n);
    answers->objects = d->objects, answers->object_count = d->object_count, answers->has_masks = d->mask_logits != NULL;
}

/* Where a pixel of the frame lies among the cells of a map. */
static double cell_of(int pixel, double scale, double offset, int cells, int model_side) {
    return prepfold_clamp(((pixel + 0.5) * scale + offset) * cells / model_side - 0.5, 0, cells - 1);
}

prepfold_status prepfold_draw_mask(prepfold_session *s, int object, uint8_t *mask, prepfold_error *error) {
    if (!s || !mask || !s->has_run || !s->detector || !s->detector->mask_logits || object < 0 ||
        object >= s->detector->object_count)
        return prepfold_fail(error, PREPFOLD_BAD_ARGUMENT, "The last run has no mask for an object %d.", object);
    const prepfold_object *o = &s->detector->objects[object];
    const prepfold_tensor *t = &s->tensors[s->spec->objects->prototypes];
    const prepfold_view *v = &s->view;
    int left = ceil(o->left - 0.5), right = floor(o->right - 0.5), top = ceil(o->top - 0.5), bottom = floor(o->bottom - 0.5);
    int model_width = s->spec->model_width, model_height = s->spec->model_height;
    int rows = prepfold_pixels(t) / t->width, columns = t->width;
    float *logits = s->detector->mask_logits;
    memset(mask, 0, (size_t)v->width * v->height);

    const float *coefficients = extras_of(s, object);
    int last_row = ceil(cell_of(bottom, v->scale_y, v->offset_y, rows, model_height));
    int last_column = ceil(cell_of(right, v->scale_x, v->offset_x, columns, model_width));
    for (int y = cell_of(top, v->scale_y, v->offset_y, rows, model_height); y <= last_row; y++)
        for (int x = cell_of(left, v->scale_x, v->offset_x, columns, model_width); x <= last_column; x++) {
            float sum = 0;
            prepfold_gather(t, 0, t->channels, y * columns + x, s->values);
            for (int c = 0; c < t->channels; c++) sum += coefficients[c] * s->values[c];
            logits[y * columns + x] = sum;
        }
    for (int y = top; y <= bottom; y++) {
        double row = cell_of(y, v->scale_y, v->offset_y, rows, model_height), down = row - floor(row);
        const float *above = logits + (int)row * columns, *below = logits + (int)ceil(row) * columns;
        for (int x = left; x <= right; x++) {
            double column = cell_of(x, v->scale_x, v->offset_x, columns, model_width), across = column - floor(column);
            int before = column, after = ceil(column);
            double first = above[before] * (1 - down) + below[before] * down;
            double second = above[after] * (1 - down) + below[after] * down;
            mask[(size_t)y * v->width + x] = first * (1 - across) + second * across > 0;
        }
    }
    return PREPFOLD_OK;
}
