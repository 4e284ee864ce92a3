/* Written by prepfold: reading frames and values from files. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "example.h"

static FILE *opened(const char *path) {
    FILE *file = fopen(path, "rb");
    if (!file) fprintf(stderr, "Error: %s does not open: %s.\n", path, strerror(errno));
    return file;
}

/* Closes the file, whose rest must have just this size. */
static void *rest_of(FILE *file, const char *path, size_t size) {
    void *data = malloc(size);
    int is_whole = data && fread(data, 1, size, file) == size && fgetc(file) == EOF;
    fclose(file);
    if (is_whole) return data;
    if (data) fprintf(stderr, "Error: %s should hold %zu bytes of data. Check its size and type.\n", path, size);
    else fprintf(stderr, "Error: there is no memory for %s.\n", path);
    free(data);
    return NULL;
}

static int read_number(FILE *file, int *number) {
    char mark[2];
    while (fscanf(file, " %1[#]", mark) == 1)
        for (int next = 0; next != '\n' && next != EOF;) next = fgetc(file);
    return fscanf(file, "%6d", number) == 1;
}

static int read_ppm_header(FILE *file, prepfold_frame *frame) {
    int white = 0;
    return fgetc(file) == 'P' && fgetc(file) == '6' && read_number(file, &frame->width) &&
           read_number(file, &frame->height) && read_number(file, &white) && white == 255 && fgetc(file) != EOF;
}

int read_frame(const char *argument, prepfold_frame *frame) {
    char format[5] = "rgb";
    int start = 0;
    memset(frame, 0, sizeof *frame);
    sscanf(argument, "%4[a-z12]:%6dx%6d:%n", format, &frame->width, &frame->height, &start);
    if (!start) strcpy(format, "rgb");
    frame->format = !strcmp(format, "nv12") ? PREPFOLD_NV12 : !strcmp(format, "bgr") ? PREPFOLD_BGR : PREPFOLD_RGB;
    FILE *file = opened(argument + start);
    if (!file) return 0;
    int is_known = start ? frame->format || !strcmp(format, "rgb") : read_ppm_header(file, frame);
    if (!is_known || frame->width < 1 || frame->width > PREPFOLD_LONGEST_SIDE || frame->height < 1 ||
        frame->height > PREPFOLD_LONGEST_SIDE) {
        fprintf(stderr, "Error: %s is no frame. Give a binary PPM file of 8 bits, or rgb:, bgr: or "
                        "nv12:WIDTHxHEIGHT:FILE.\n", argument);
        fclose(file);
        return 0;
    }
    size_t size = (size_t)frame->width * frame->height * 3;
    frame->pixels = rest_of(file, argument + start, frame->format == PREPFOLD_NV12 ? size / 2 : size);
    return frame->pixels != NULL;
}

float *read_values(const char *path, const prepfold_tensor *tensor) {
    FILE *file = opened(path);
    return file ? rest_of(file, path, prepfold_count(tensor) * sizeof(float)) : NULL;
}

int set_input(prepfold_session *session, int input, const char *argument) {
    const prepfold_tensor *tensor = prepfold_input(session, input);
    const char *suffix = strrchr(argument, '.');
    prepfold_error error;
    prepfold_status status;
    if (tensor && suffix && !strcmp(suffix, ".bin") && !strchr(argument, ':')) {
        float *values = read_values(argument, tensor);
        if (!values) return 0;
        status = prepfold_set_values(session, input, values, prepfold_count(tensor), &error);
        free(values);
    } else {
        prepfold_frame frame;
        if (!read_frame(argument, &frame)) return 0;
        status = prepfold_set_frame(session, input, &frame, &error);
        free((void *)frame.pixels);
    }
    if (status) fprintf(stderr, "Error: %s\n", error.text);
    return !status;
}
