/* Written by prepfold: opening, running and closing a model. */
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "internal.h"

enum { LINK = 16 }; /* Each allocation starts with a pointer to the one before, and stays aligned behind that. */

void *prepfold_allocate(prepfold_session *s, size_t count, size_t size) {
    void **memory = count <= (SIZE_MAX - LINK) / size ? calloc(1, LINK + count * size) : NULL;
    if (!memory) {
        s->is_out_of_memory = 1;
        return NULL;
    }
    *memory = s->allocations;
    s->allocations = memory;
    return (char *)memory + LINK;
}

prepfold_status prepfold_fail(prepfold_error *error, prepfold_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    if (error) vsnprintf(error->text, sizeof error->text, format, arguments);
    va_end(arguments);
    return status;
}

prepfold_status prepfold_other_model(prepfold_error *error, const char *what) {
    return prepfold_fail(error, PREPFOLD_WRONG_MODEL,
                         "This code was written for another model: it differs in %s. Take both from one build.", what);
}

static uint32_t crc32_of(FILE *file) {
    uint32_t table[256], crc = 0xffffffff;
    uint8_t bytes[4096];
    for (uint32_t n = 0; n < 256; n++) {
        table[n] = n;
        for (int bit = 0; bit < 8; bit++) table[n] = table[n] >> 1 ^ (table[n] & 1 ? 0xedb88320 : 0);
    }
    for (size_t count; (count = fread(bytes, 1, sizeof bytes, file));)
        for (size_t n = 0; n < count; n++) crc = table[(crc ^ bytes[n]) & 255] ^ crc >> 8;
    return ~crc;
}

static prepfold_status check_file(const prepfold_session *s, const char *path, prepfold_error *error) {
    FILE *file = fopen(path, "rb");
    if (!file) return prepfold_fail(error, PREPFOLD_BAD_FILE, "%s does not open: %s.", path, strerror(errno));
    int is_same = !s->spec->has_checksum || s->options.skip_checks || crc32_of(file) == s->spec->checksum;
    fclose(file);
    if (is_same) return PREPFOLD_OK;
    return prepfold_fail(error, PREPFOLD_WRONG_MODEL,
                         "%s is not the file that this code was written for. Take both from one build, or set "
                         "skip_checks if you compiled the same model again.", path);
}

static void describe_tensors(prepfold_session *s) {
    const prepfold_spec *spec = s->spec;
    int inputs = spec->input_count + spec->side_input_count, count = inputs + spec->output_count + spec->result_count;
    s->is_set = prepfold_allocate(s, inputs, 1);
    s->values = prepfold_allocate(s, 2 * spec->most_values, sizeof(float));
    s->tensors = prepfold_allocate(s, count, sizeof *s->tensors);
    if (!s->tensors) return;
    s->outputs = s->tensors + inputs, s->results = s->outputs + spec->output_count;
    for (int n = 0; n < count; n++) {
        const prepfold_port *port = &spec->ports[n];
        prepfold_tensor *t = &s->tensors[n];
        t->name = port->name, t->type = port->type, t->scale = 1;
        t->batch = port->batch, t->channels = port->channels, t->height = port->height, t->width = port->width;
        prepfold_lay_out_planar(t, t->channels, t->height, t->width);
        if ((n >= spec->input_count && n < inputs) || (t >= s->results && spec->makes_results))
            t->data = prepfold_allocate(s, prepfold_count(t), prepfold_size_of(t->type));
    }
}

static prepfold_type type_in_model(const prepfold_session *s, const prepfold_tensor *t) {
    return s->spec->ports[t - s->tensors].type;
}

static void open_tail(prepfold_session *s) {
    const prepfold_spec *spec = s->spec;
    s->tail_inputs = prepfold_allocate(s, spec->output_count + spec->side_input_count, sizeof(void *));
    s->tail_results = prepfold_allocate(s, spec->result_count, sizeof(void *));
    s->tail_space = prepfold_allocate(s, spec->tail_space, 1);
    if (s->is_out_of_memory) return;
    for (int n = 0; n < spec->output_count; n++) {
        const prepfold_tensor *t = &s->outputs[n];
        s->tail_inputs[n] = prepfold_allocate(s, prepfold_count(t), prepfold_size_of(type_in_model(s, t)));
    }
    for (int n = 0; n < spec->side_input_count; n++)
        s->tail_inputs[spec->output_count + n] = s->tensors[spec->input_count + n].data;
    for (int n = 0; n < spec->result_count; n++) s->tail_results[n] = s->results[n].data;
}

static prepfold_status open_parts(prepfold_session *s, const char *path, prepfold_error *error) {
    prepfold_status status = check_file(s, path, error);
    if (status) return status;
    describe_tensors(s);
    if (s->is_out_of_memory) return PREPFOLD_NO_MEMORY;
    status = prepfold_open_chip(s, path, error);
    if (status) return status;
    if (s->spec->tail) open_tail(s);
    if (s->spec->objects) prepfold_open_detector(s);
    prepfold_open_feeders(s);
    prepfold_open_reader(s);
    return s->is_out_of_memory ? PREPFOLD_NO_MEMORY : PREPFOLD_OK;
}

prepfold_status prepfold_open(prepfold_session **session, const prepfold_spec *spec, const char *path,
                              const prepfold_options *options, prepfold_error *error) {
    prepfold_options chosen = {0, 0, 0, 0};
    if (session) *session = NULL;
    if (!session || !spec || !path)
        return prepfold_fail(error, PREPFOLD_BAD_ARGUMENT, "Opening takes a place for the session, a spec and a path.");
    if (options) chosen = *options;
    if (!(chosen.min_score >= 0 && chosen.max_overlap >= 0 && chosen.max_objects >= 0))
        return prepfold_fail(error, PREPFOLD_BAD_ARGUMENT, "An option is negative. Give 0 for its default.");
    if (!chosen.min_score) chosen.min_score = 0.25f;
    if (!chosen.max_overlap) chosen.max_overlap = 0.45f;
    if (!chosen.max_objects) chosen.max_objects = 300;

    prepfold_session *s = calloc(1, sizeof *s);
    if (s) s->spec = spec, s->options = chosen;
    prepfold_status status = s ? open_parts(s, path, error) : PREPFOLD_NO_MEMORY;
    if (status == PREPFOLD_NO_MEMORY) prepfold_fail(error, status, "There is not enough memory to open %s.", path);
    if (status) prepfold_close(s);
    else *session = s;
    return status;
}

void prepfold_close(prepfold_session *s) {
    if (!s) return;
    if (s->chip) prepfold_close_chip(s);
    while (s->allocations) {
        void **memory = s->allocations;
        s->allocations = *memory;
        free(memory);
    }
    free(s);
}

static void make_results(prepfold_session *s) {
    for (int n = 0; n < s->spec->output_count; n++) {
        if (s->spec->tail) prepfold_copy(&s->outputs[n], s->tail_inputs[n], type_in_model(s, &s->outputs[n]));
        else prepfold_copy(&s->outputs[n], s->results[n].data, s->results[n].type);
    }
    if (s->spec->tail) s->spec->tail((const void *const *)s->tail_inputs, s->tail_results, s->tail_space);
}

prepfold_status prepfold_run(prepfold_session *s, const prepfold_frame *frame, prepfold_answers *answers,
                             prepfold_error *error) {
    if (!s || !answers) return prepfold_fail(error, PREPFOLD_BAD_ARGUMENT, "A run takes a session and its answers.");
    const prepfold_spec *spec = s->spec;
    memset(answers, 0, sizeof *answers);
    s->has_run = 0;
    prepfold_status status = PREPFOLD_OK;
    if (frame) status = prepfold_set_frame(s, spec->picture_count ? spec->pictures[0].input : 0, frame, error);
    if (status) return status;
    for (int n = 0; n < spec->input_count + spec->side_input_count; n++)
        if (!s->is_set[n])
            return prepfold_fail(error, PREPFOLD_BAD_ARGUMENT, "Input %d, \"%s\", has no values yet. Set it first.", n,
                                 s->tensors[n].name);
    status = prepfold_run_chip(s, error);
    if (status) return status;
    if (spec->makes_results) make_results(s);
    if (spec->objects) prepfold_detect(s, answers);
    prepfold_answer(s, answers);
    s->has_run = 1;
    return PREPFOLD_OK;
}

prepfold_status prepfold_set_values(prepfold_session *s, int input, const float *values, size_t count,
                                    prepfold_error *error) {
    const prepfold_tensor *t = prepfold_input(s, input);
    if (!t || !values) return prepfold_fail(error, PREPFOLD_BAD_ARGUMENT, "There is no input %d, or no value.", input);
    if (count != prepfold_count(t))
        return prepfold_fail(error, PREPFOLD_BAD_ARGUMENT, "Input %d, \"%s\", takes %zu values, and not %zu.", input,
                             t->name, prepfold_count(t), count);
    for (size_t n = 0; n < count; n++) prepfold_store(t, n, values[n]);
    s->is_set[input] = 1;
    return PREPFOLD_OK;
}

const prepfold_tensor *prepfold_input(const prepfold_session *s, int number) {
    return s && number >= 0 && number < s->outputs - s->tensors ? &s->tensors[number] : NULL;
}

const prepfold_tensor *prepfold_output(const prepfold_session *s, int number) {
    return s && number >= 0 && number < s->spec->output_count ? &s->outputs[number] : NULL;
}

const prepfold_tensor *prepfold_result(const prepfold_session *s, int number) {
    if (!s || number < 0 || number >= s->spec->result_count) return NULL;
    return s->spec->makes_results ? &s->results[number] : &s->outputs[number];
}

const char *prepfold_class_name(const prepfold_session *s, int number) {
    return s && number >= 0 && number < s->spec->name_count ? s->spec->names[number] : NULL;
}
