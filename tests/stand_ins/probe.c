/* An application: `probe MODEL FORMAT WIDTH HEIGHT STRIDE MIN_SCORE` runs frame.bin twice, and prints its answers
 * as JSON. Maps go into files, and `valuesN.bin` feed further inputs. Link with --wrap=malloc,--wrap=calloc. */
#include <stdio.h>
#include <stdlib.h>

#include "net_model.h"

static int allocations;
void *__real_malloc(size_t size), *__real_calloc(size_t count, size_t size);
void *__wrap_malloc(size_t size) { return allocations++, __real_malloc(size); }
void *__wrap_calloc(size_t count, size_t size) { return allocations++, __real_calloc(count, size); }

static void *load(const char *path, size_t *size) {
    FILE *file = fopen(path, "rb");
    if (!file) return NULL;
    fseek(file, 0, SEEK_END), *size = ftell(file), rewind(file);
    void *data = __real_malloc(*size);
    if (fread(data, 1, *size, file) != *size) abort();
    return fclose(file), data;
}

static void save(const char *kind, int number, const void *data, size_t size) {
    char path[40];
    snprintf(path, sizeof path, "%s%d.bin", kind, number);
    FILE *file = fopen(path, "wb");
    fwrite(data, 1, size, file), fclose(file);
}

static void print_text(const char *text) {
    printf(text ? "\"" : "null");
    for (const char *each = text; text && *each; each++) printf("%02x", (unsigned char)*each);
    if (text) printf("\"");
}

static void print_class(const prepfold_class *kind) {
    printf("[%d, ", kind->number), print_text(kind->name), printf(", %.9g]", kind->score);
}

static void print_points(const prepfold_point *p, int count) {
    printf("[");
    for (int n = 0; n < count; n++) printf("%s[%.9g, %.9g, %.9g]", n ? ", " : "", p[n].x, p[n].y, p[n].score);
    printf("]");
}

int main(int count, char **words) {
    prepfold_options options = {count == 7 ? atof(words[6]) : 0, 0, 0, 0};
    prepfold_frame frame = {atoi(words[2]), atoi(words[3]), atoi(words[4]), NULL, atoi(words[5]), NULL, 0, 0};
    prepfold_session *s;
    prepfold_answers a;
    prepfold_error error;
    size_t size, pixels = (size_t)frame.width * frame.height;
    prepfold_status status = prepfold_open(&s, &net_model, words[1], &options, &error);
    int on_opening = allocations;
    frame.pixels = load("frame.bin", &size);
    for (int n = 0; !status && prepfold_input(s, n); n++) {
        char path[40];
        snprintf(path, sizeof path, "values%d.bin", n);
        float *values = load(path, &size);
        if (values) status = prepfold_set_values(s, n, values, size / sizeof *values, &error);
        free(values);
    }
    for (int n = 0; n < 2 && !status; n++) status = prepfold_run(s, frame.pixels ? &frame : NULL, &a, &error);
    free((void *)frame.pixels);
    if (status) return fprintf(stderr, "%d %s", status, error.text), prepfold_close(s), 3;

    void *map = __real_malloc(2 * pixels + 1);
    printf("{\"classes\": [");
    for (int n = 0; n < a.class_count; n++) printf(n ? ", " : " "), print_class(&a.classes[n]);
    printf("], \"objects\": [");
    for (int n = 0; n < a.object_count; n++) {
        const prepfold_object *o = &a.objects[n];
        printf(n ? ", [" : "["), print_class(&o->kind);
        printf(", [%.9g, %.9g, %.9g, %.9g], ", o->left, o->top, o->right, o->bottom);
        print_points(o->points, o->point_count), printf("]");
        if (a.has_masks && n < 10 && !prepfold_draw_mask(s, n, map, NULL)) save("mask", n, map, pixels);
    }
    if (a.has_class_map && !prepfold_draw_classes(s, map, NULL)) save("classes", 0, map, 2 * pixels);
    printf("], \"points\": "), print_points(a.points, a.point_count);
    printf(", \"text\": "), print_text(a.text), printf(", \"characters\": [");
    for (int n = 0; n < a.character_count; n++) printf("%s%d", n ? ", " : "", a.characters[n]);
    printf("], \"allocations\": %d}\n", allocations - on_opening);
    for (int n = 0; prepfold_result(s, n); n++) {
        float *values = __real_malloc(size = prepfold_count(prepfold_result(s, n)) * sizeof(float));
        prepfold_read(prepfold_result(s, n), values), save("result", n, values, size), free(values);
    }
    free(map), prepfold_close(s);
    return 0;
}
