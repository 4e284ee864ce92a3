/* What the stand-ins share. `replay.txt` lists a model's tensors, and `replayN.bin` has each output as the NPU would
 * leave it. Each input is saved as `fedN.bin`. STAND_IN_FAILS names a call that fails. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    int type, format, rank, dims[5], native_rank, native[5], row, size, zero_point;
    float scale;
} replayed;

typedef struct {
    int inputs, outputs;
    replayed tensors[32];
    void *data[32];
} replay;

static int fails(const char *call) { return getenv("STAND_IN_FAILS") && !strcmp(getenv("STAND_IN_FAILS"), call); }

static const char *version(const char *usual) { return getenv("STAND_IN_VERSION") ? getenv("STAND_IN_VERSION") : usual; }

static int next(FILE *file) {
    int number;
    if (fscanf(file, "%d", &number) != 1) abort();
    return number;
}

static void read_replay(replay *r) {
    FILE *file = fopen("replay.txt", "r");
    r->inputs = next(file), r->outputs = next(file);
    for (replayed *t = r->tensors; t < r->tensors + r->inputs + r->outputs; t++) {
        t->type = next(file), t->format = next(file), t->row = next(file), t->size = next(file);
        t->rank = next(file);
        for (int n = 0; n < t->rank; n++) t->dims[n] = next(file);
        t->native_rank = next(file);
        for (int n = 0; n < t->native_rank; n++) t->native[n] = next(file);
        t->zero_point = next(file);
        if (fscanf(file, "%f", &t->scale) != 1) abort();
    }
    fclose(file);
}

static void exchange(int number, int is_input, void *data, size_t size) {
    char path[32];
    snprintf(path, sizeof path, is_input ? "fed%d.bin" : "replay%d.bin", number);
    FILE *file = fopen(path, is_input ? "wb" : "rb");
    if ((is_input ? fwrite(data, 1, size, file) : fread(data, 1, size, file)) != size) abort();
    fclose(file);
}
