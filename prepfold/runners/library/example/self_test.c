/* Written by prepfold: whether the board gives the simulator's outputs for a stored frame. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "example.h"

/* Signal to noise. A mean is no signal: it hides errors in what varies. */
static double decibels(const float *expected, const float *found, size_t count) {
    double mean = 0, signal = 0, noise = 0;
    for (size_t n = 0; count > 1 && n < count; n++) mean += (double)expected[n] / count;
    for (size_t n = 0; n < count; n++) {
        signal += pow(expected[n] - mean, 2);
        noise += expected[n] == found[n] ? 0 : pow((double)expected[n] - found[n], 2);
    }
    return noise == 0 ? INFINITY : 10 * log10(signal / noise);
}

static float *values_of(const prepfold_tensor *output) {
    float *values = malloc(prepfold_count(output) * sizeof *values);
    if (values) prepfold_read(output, values);
    else fprintf(stderr, "Error: there is no memory for the output \"%s\".\n", output->name);
    return values;
}

static int dump(const prepfold_tensor *output, int number) {
    char path[40];
    snprintf(path, sizeof path, "board_output%d.bin", number);
    float *values = values_of(output);
    FILE *file = values ? fopen(path, "wb") : NULL;
    int is_written = file && fwrite(values, sizeof *values, prepfold_count(output), file) == prepfold_count(output);
    if (file && fclose(file)) is_written = 0;
    if (!is_written) perror(path);
    free(values);
    return is_written;
}

int self_test(prepfold_session *session, const char *folder) {
    const prepfold_tensor *output;
    prepfold_answers answers;
    prepfold_error error;
    char path[4200];
    int agrees = 1;
    if (!STORED_TEST) {
        fprintf(stderr, "Error: no simulator ran for this model, so there is no self-test. Use `prepfold build`.\n");
        return 0;
    }
    for (int n = 0; prepfold_input(session, n); n++) {
        if (!STORED_TEST->inputs[n]) continue;
        snprintf(path, sizeof path, "%s/%s", folder, STORED_TEST->inputs[n]);
        if (!set_input(session, n, path)) return 0;
    }
    if (prepfold_run(session, NULL, &answers, &error)) {
        fprintf(stderr, "Error: %s\n", error.text);
        return 0;
    }
    for (int n = 0; (output = prepfold_output(session, n)); n++) {
        snprintf(path, sizeof path, "%s/output%d.bin", folder, n);
        float *expected = read_values(path, output), *found = expected ? values_of(output) : NULL;
        if (!found) {
            free(expected);
            return 0;
        }
        double level = decibels(expected, found, prepfold_count(output));
        free(expected), free(found);
        printf("  %s: %.1f dB against the simulator; needs %.1f\n", output->name, level, STORED_TEST->least_db[n]);
        agrees &= level >= STORED_TEST->least_db[n];
    }
    printf("The board %s the simulator.\n", agrees ? "agrees with" : "does NOT agree with");
    if (agrees) return 1;
    for (int n = 0; (output = prepfold_output(session, n)); n++)
        if (!dump(output, n)) return 0;
    printf("Copy board_output*.bin from here into the folder of the build, and run there:\n  %s\n", STORED_TEST->command);
    return 0;
}
