/* Written by prepfold: classes, a map of classes, a line of text, and key points. */
#include <string.h>

#include "internal.h"

enum { MOST_CLASSES = 5 }; /* of a model that chooses one */

typedef struct prepfold_reader {
    prepfold_class *classes;
    int16_t *class_map;
    int *characters;
    char *text;
    prepfold_point *points;
} reader;

static int ranked_count(const prepfold_session *s) {
    const prepfold_ranking *r = s->spec->ranking;
    return s->tensors[r->scores == PREPFOLD_NO_TENSOR ? r->labels : r->scores].channels;
}

void prepfold_open_reader(prepfold_session *s) {
    const prepfold_spec *spec = s->spec;
    reader *r = s->reader = prepfold_allocate(s, 1, sizeof *r);
    if (!r) return;
    if (spec->ranking) r->classes = prepfold_allocate(s, ranked_count(s), sizeof(prepfold_class));
    if (spec->class_map)
        r->class_map = prepfold_allocate(s, (size_t)spec->class_map->width * spec->class_map->height, sizeof(int16_t));
    if (spec->points) r->points = prepfold_allocate(s, spec->points->count, sizeof(prepfold_point));
    if (spec->line) {
        size_t steps = prepfold_pixels(&s->tensors[spec->line->scores]);
        r->characters = prepfold_allocate(s, steps, sizeof(int));
        r->text = prepfold_allocate(s, steps * spec->line->longest + 1, 1);
    }
}

static float sigmoid(float x) { return 1 / (1 + expf(-x)); }

/* Reads one row into the session's values, and gives the place of its first greatest. */
static int read_row(prepfold_session *s, int tensor, int row) {
    const prepfold_tensor *t = &s->tensors[tensor];
    int best = 0;
    prepfold_gather(t, 0, t->channels, row, s->values);
    for (int n = 1; n < t->channels; n++)
        if (s->values[n] > s->values[best]) best = n;
    return best;
}

static void read_probabilities(prepfold_session *s, int count) {
    const prepfold_ranking *r = s->spec->ranking;
    float *scores = s->values, greatest = scores[read_row(s, r->scores, 0)];
    double sum = 0;
    for (int n = 0; r->activation == PREPFOLD_SIGMOID && n < count; n++) scores[n] = sigmoid(scores[n]);
    for (int n = 0; r->activation == PREPFOLD_SOFTMAX && n < count; n++) sum += scores[n] = expf(scores[n] - greatest);
    for (int n = 0; r->activation == PREPFOLD_SOFTMAX && n < count; n++) scores[n] /= sum;
}

static void rank(prepfold_session *s, prepfold_answers *answers) {
    const prepfold_ranking *r = s->spec->ranking;
    int count = ranked_count(s), room = r->is_multilabel || count < MOST_CLASSES ? count : MOST_CLASSES, kept = 0;
    float *labels = s->values + s->spec->most_values;
    prepfold_class *classes = s->reader->classes;
    if (r->scores != PREPFOLD_NO_TENSOR) read_probabilities(s, count);
    if (r->labels != PREPFOLD_NO_TENSOR) prepfold_gather(&s->tensors[r->labels], 0, count, 0, labels);
    for (int n = 0; n < count; n++) {
        int number = r->labels == PREPFOLD_NO_TENSOR ? n : lrint(prepfold_clamp(labels[n], -1e9, 1e9));
        float score = r->scores == PREPFOLD_NO_TENSOR ? 1 : s->values[n];
        prepfold_class new_one = {number, prepfold_class_name(s, number), score};
        if (r->is_multilabel && !(new_one.score >= s->options.min_score)) continue;
        if (kept == room && !(new_one.score > classes[room - 1].score)) continue;
        int at = kept < room ? kept++ : room - 1;
        for (; at > 0 && new_one.score > classes[at - 1].score; at--) classes[at] = classes[at - 1];
        classes[at] = new_one;
    }
    answers->classes = classes, answers->class_count = kept;
}

static void read_line(prepfold_session *s, prepfold_answers *answers) {
    const prepfold_line *line = s->spec->line;
    char *end = s->reader->text;
    for (int step = 0, before = -1; step < prepfold_pixels(&s->tensors[line->scores]); step++) {
        int best = read_row(s, line->scores, step), is_new = best != before && best != line->blank;
        before = best;
        if (!is_new) continue;
        s->reader->characters[answers->character_count++] = best;
        if (line->alphabet) end += strlen(strcpy(end, line->alphabet[best]));
    }
    *end = 0;
    answers->characters = s->reader->characters, answers->text = line->alphabet ? s->reader->text : NULL;
}

/* Gives the points in the model's pixels. */
static void find_peaks(prepfold_session *s, prepfold_point *points) {
    const prepfold_points *p = s->spec->points;
    for (int cell = 0; cell < p->map_width * p->map_height; cell++) {
        prepfold_gather(&s->tensors[p->values], 0, p->count, cell, s->values);
        for (int n = 0; n < p->count; n++) {
            if (cell && !(s->values[n] > points[n].score)) continue;
            points[n].x = (cell % p->map_width + 0.5) * s->spec->model_width / p->map_width;
            points[n].y = (cell / p->map_width + 0.5) * s->spec->model_height / p->map_height;
            points[n].score = s->values[n];
        }
    }
    for (int n = 0; p->are_logits && n < p->count; n++) points[n].score = sigmoid(points[n].score);
}

static void read_coordinates(prepfold_session *s, prepfold_point *points) {
    const prepfold_points *p = s->spec->points;
    for (int n = 0; n < p->count; n++) {
        float x[3] = {0, 0, 1};
        for (int k = 0; k < 2 + p->has_scores; k++) prepfold_gather(&s->tensors[p->values], 0, 1, n * p->step + k, &x[k]);
        points[n].x = p->is_normalized ? x[0] * s->spec->model_width : x[0];
        points[n].y = p->is_normalized ? x[1] * s->spec->model_height : x[1];
        points[n].score = x[2];
    }
}

void prepfold_answer(prepfold_session *s, prepfold_answers *answers) {
    const prepfold_spec *spec = s->spec;
    prepfold_point *points = s->reader->points;
    if (spec->ranking) rank(s, answers);
    if (spec->line) read_line(s, answers);
    answers->has_class_map = spec->class_map != NULL;
    if (!spec->points) return;
    if (spec->points->map_width) find_peaks(s, points);
    else read_coordinates(s, points);
    for (int n = 0; n < spec->points->count; n++)
        points[n] = prepfold_in_frame(&s->view, points[n].x, points[n].y, points[n].score);
    answers->points = points, answers->point_count = spec->points->count;
}

prepfold_status prepfold_draw_classes(prepfold_session *s, int16_t *classes, prepfold_error *error) {
    if (!s || !classes || !s->has_run || !s->spec->class_map)
        return prepfold_fail(error, PREPFOLD_BAD_ARGUMENT, "The last run has no map of classes.");
    const prepfold_class_map *map = s->spec->class_map;
    const prepfold_view *v = &s->view;
    int16_t *cells = s->reader->class_map;
    for (int cell = 0; cell < map->width * map->height; cell++) {
        cells[cell] = read_row(s, map->scores, cell);
        if (map->has_threshold) cells[cell] = s->values[0] > map->threshold;
        else if (s->tensors[map->scores].channels == 1) cells[cell] = lrint(prepfold_clamp(s->values[0], 0, INT16_MAX));
    }
    for (int y = 0; y < v->height; y++) {
        double row = floor(((y + 0.5) * v->scale_y + v->offset_y) * map->height / s->spec->model_height);
        for (int x = 0; x < v->width; x++) {
            double column = floor(((x + 0.5) * v->scale_x + v->offset_x) * map->width / s->spec->model_width);
            int is_seen = row >= 0 && row < map->height && column >= 0 && column < map->width;
            *classes++ = is_seen ? cells[(int)row * map->width + (int)column] : -1;
        }
    }
    return PREPFOLD_OK;
}
