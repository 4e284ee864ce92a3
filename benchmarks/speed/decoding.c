/* Times the library's decoding beside a loop that is written for one model, on the same int8 outputs in NC1HWC2.
 * Compile with -DYOLOX or -DYOLOV8. Both find the best class of each row, and suppress boxes class by class. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "internal.h"
#include "net_model.h"

enum { LANES = 16, CLASSES = 80, ROUNDS = 41, CALLS = 100 };

prepfold_status prepfold_open_chip(prepfold_session *s, const char *path, prepfold_error *error) {
    FILE *file = fopen(path, "rb");
    for (prepfold_tensor *t = s->outputs; t < s->results; t++) {
        size_t size = (size_t)(t->channels + LANES - 1) / LANES * LANES * t->height * t->width;
        t->type = PREPFOLD_INT8, t->data = prepfold_allocate(s, size, 1);
        prepfold_lay_out_packed(t, LANES, t->height, t->width);
        if (!fread(&t->scale, 4, 1, file) || !fread(&t->zero_point, 4, 1, file) || !fread(t->data, size, 1, file))
            return prepfold_fail(error, PREPFOLD_BAD_FILE, "The outputs end early.");
    }
    fclose(file);
    return PREPFOLD_OK;
}
prepfold_status prepfold_run_chip(prepfold_session *s, prepfold_error *error) { return PREPFOLD_OK; }
void prepfold_close_chip(prepfold_session *s) {}
int prepfold_chip_resizes(prepfold_session *s, const prepfold_picture *p, const prepfold_frame *f, prepfold_fit fit) {
    return 0;
}

typedef struct {
    float left, top, right, bottom, score;
    int kind, row;
} box;

static box boxes[8400];

static float value(const prepfold_tensor *t, int code) { return (code - t->zero_point) * t->scale; }

typedef int8_t lanes __attribute__((vector_size(LANES), aligned(1)));
typedef uint64_t halves __attribute__((vector_size(LANES)));

static inline int any_reaches(const int8_t *scores, int plane, int8_t least) {
    lanes reached = {0};
    for (int block = 0; block < CLASSES / LANES; block++)
        reached |= *(const lanes *)(scores + block * plane) > (int8_t)(least - 1);
    return (((halves)reached)[0] | ((halves)reached)[1]) != 0;
}

static inline int best_class(const int8_t *scores, int plane, int *best) {
    int kind = 0;
    *best = -129;
    for (int block = 0; block < CLASSES / LANES; block++)
        for (int n = 0; n < LANES; n++)
            if (scores[block * plane + n] > *best) *best = scores[block * plane + n], kind = block * LANES + n;
    return kind;
}

static int decode_level(const prepfold_tensor *t, int level, int first_row, int count) {
    const int side = 80 >> level, stride = 8 << level, plane = side * side * LANES;
#ifdef YOLOX
    const prepfold_tensor *sizes = t + 3 * level, *objectness = sizes + 1, *classes = sizes + 2;
    const int8_t *presence = objectness->data;
    const int least = ceilf(0.25f / objectness->scale) + objectness->zero_point;
    for (int cell = 0; cell < side * side; cell++) {
        if (presence[cell * LANES] < least) continue;
        const int8_t *scores = (int8_t *)classes->data + cell * LANES, *q = (int8_t *)sizes->data + cell * LANES;
        int best, kind = best_class(scores, plane, &best);
        float score = value(classes, best) * value(objectness, presence[cell * LANES]);
        if (score < 0.25f) continue;
        float x = (value(sizes, q[0]) + cell % side) * stride, y = (value(sizes, q[1]) + cell / side) * stride;
        float w = expf(value(sizes, q[2])) * stride / 2, h = expf(value(sizes, q[3])) * stride / 2;
        boxes[count++] = (box){x - w, y - h, x + w, y + h, score, kind, first_row + cell};
    }
#else
    const prepfold_tensor *bins = t + 2 * level, *classes = bins + 1;
    const int least = ceilf(-logf(3) / classes->scale) + classes->zero_point;
    for (int cell = 0; cell < side * side; cell++) {
        const int8_t *scores = (int8_t *)classes->data + cell * LANES;
        if (!any_reaches(scores, plane, least)) continue;
        int best, kind = best_class(scores, plane, &best);
        float distances[4], x = cell % side + 0.5f, y = cell / side + 0.5f;
        for (int edge = 0; edge < 4; edge++) {
            const int8_t *q = (int8_t *)bins->data + edge * plane + cell * LANES;
            float sum = 0, weighted = 0;
            for (int n = 0; n < 16; n++) {
                float power = expf(value(bins, q[n]));
                sum += power, weighted += n * power;
            }
            distances[edge] = weighted / sum;
        }
        boxes[count++] = (box){(x - distances[0]) * stride, (y - distances[1]) * stride, (x + distances[2]) * stride,
                               (y + distances[3]) * stride, 1 / (1 + expf(-value(classes, best))),
                               kind, first_row + cell};
    }
#endif
    return count;
}

static int by_score(const void *first, const void *second) {
    const box *a = first, *b = second;
    return a->score != b->score ? (a->score < b->score ? 1 : -1) : a->row - b->row;
}

static int overlap(const box *a, const box *b) {
    float w = (a->right < b->right ? a->right : b->right) - (a->left > b->left ? a->left : b->left);
    float h = (a->bottom < b->bottom ? a->bottom : b->bottom) - (a->top > b->top ? a->top : b->top);
    float both = (a->right - a->left) * (a->bottom - a->top) + (b->right - b->left) * (b->bottom - b->top);
    return w > 0 && h > 0 && w * h >= 0.45f * (both - w * h);
}

static __attribute__((noinline)) int by_hand(const prepfold_tensor *outputs) {
    int count = decode_level(outputs, 2, 8000, decode_level(outputs, 1, 6400, decode_level(outputs, 0, 0, 0))), kept = 0;
    qsort(boxes, count, sizeof *boxes, by_score);
    for (int n = 0; n < count; n++) {
        int stays = 1;
        for (int k = 0; k < kept && stays; k++) stays = boxes[k].kind != boxes[n].kind || !overlap(&boxes[k], &boxes[n]);
        if (stays) boxes[kept++] = boxes[n];
    }
    return kept;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec * 1e6 + time.tv_nsec / 1e3;
}

int main(int count, char **words) {
    prepfold_session *s;
    prepfold_answers answers;
    prepfold_options unchecked = {0, 0, 0, 1};
    if (prepfold_open(&s, &net_model, words[1], &unchecked, NULL)) return 1;
    prepfold_detect(s, &answers);
    if (by_hand(s->outputs) != answers.object_count) return 2;
    for (int n = 0; n < answers.object_count; n++) {
        const prepfold_object *o = &answers.objects[n];
        if (o->kind.number != boxes[n].kind || fabs(o->right - prepfold_clamp(boxes[n].right, 0, 640)) > 0.01) return 3;
    }
    for (int round = 0; round < ROUNDS; round++) {
        double start = now();
        for (int n = 0; n < CALLS; n++) prepfold_detect(s, &answers);
        double middle = now();
        for (int n = 0; n < CALLS; n++) by_hand(s->outputs);
        printf("%d %f %f\n", answers.object_count, (middle - start) / CALLS, (now() - middle) / CALLS);
    }
    return 0;
}
