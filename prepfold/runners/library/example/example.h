/* Written by prepfold: the parts of the example. Each function that fails says why on stderr, and gives 0. */
#include "prepfold.h"

/* A binary PPM file, or FORMAT:WIDTHxHEIGHT:FILE for raw rgb, bgr or nv12. Free its pixels. */
int read_frame(const char *argument, prepfold_frame *frame);

/* Raw float32 values, as many as the tensor has. Free them. */
float *read_values(const char *path, const prepfold_tensor *tensor);

/* From a file of values if it ends in .bin, and otherwise from a frame. */
int set_input(prepfold_session *session, int input, const char *argument);

typedef struct {
    const char *const *inputs; /* a file for each, or NULL for one that another sets */
    const float *least_db;     /* for each output */
    const char *command;
} stored_test;

extern const stored_test *const STORED_TEST; /* NULL if no simulator ran */

int self_test(prepfold_session *session, const char *folder);
