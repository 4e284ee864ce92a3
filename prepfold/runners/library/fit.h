#include <math.h>

#ifndef PREPFOLD_FIT_DEFINED
#define PREPFOLD_FIT_DEFINED
/* A picture is resized to width x height, and its top left corner is put at (x, y) in the model's input.
 * What sticks out is cut off, and what is left over is padded.
 * So a point (u, v) of the model's input is ((u - x) / scale_x, (v - y) / scale_y) in the picture. */
typedef struct {
    int width, height, x, y;
    double scale_x, scale_y;
} prepfold_fit;
#endif

#ifndef PREPFOLD_PLACE_DEFINED
#define PREPFOLD_PLACE_DEFINED
enum { PREPFOLD_FIT_STRETCH, PREPFOLD_FIT_LETTERBOX, PREPFOLD_FIT_CROP, PREPFOLD_FIT_COVER };
enum { PREPFOLD_ROUND_DOWN, PREPFOLD_ROUND_NEAREST, PREPFOLD_ROUND_UP };
enum { PREPFOLD_CENTRE_DOWN, PREPFOLD_CENTRE_EVEN, PREPFOLD_ANCHOR };
typedef struct {
    int mode, rounding;
    int shorter_side, width, height; /* To which a picture is resized before a crop, or 0. */
    int position, x, y;              /* Only an anchor has x and y. */
} prepfold_fit_rule;

static inline int prepfold_rounded(double length, int rounding) {
    /* The 1e-9 keeps a whole length whole, though a division left it a little off. */
    if (rounding == PREPFOLD_ROUND_DOWN) length = floor(length + 1e-9);
    if (rounding == PREPFOLD_ROUND_UP) length = ceil(length - 1e-9);
    return (int)fmax(rint(length), 1);
}

static inline int prepfold_offset(int length, int room, int position, int anchor) {
    if (position == PREPFOLD_ANCHOR) return anchor;
    if (position == PREPFOLD_CENTRE_EVEN && length > room) return (int)rint((room - length) / 2.0);
    return (room - length) / 2;
}

static inline prepfold_fit prepfold_place(prepfold_fit_rule rule, int width, int height, int columns, int rows) {
    prepfold_fit fit;
    double ratio = 1;
    if (rule.mode == PREPFOLD_FIT_LETTERBOX) ratio = fmin((double)columns / width, (double)rows / height);
    if (rule.mode == PREPFOLD_FIT_COVER) ratio = fmax((double)columns / width, (double)rows / height);
    if (rule.shorter_side) ratio = rule.shorter_side / fmin(width, height);
    if (rule.width) {
        fit.width = rule.width, fit.height = rule.height;
    } else if (rule.mode == PREPFOLD_FIT_STRETCH && !rule.shorter_side) {
        fit.width = columns, fit.height = rows;
    } else {
        fit.width = prepfold_rounded(width * ratio, rule.rounding);
        fit.height = prepfold_rounded(height * ratio, rule.rounding);
    }
    fit.x = prepfold_offset(fit.width, columns, rule.position, rule.x);
    fit.y = prepfold_offset(fit.height, rows, rule.position, rule.y);
    fit.scale_x = (double)fit.width / width, fit.scale_y = (double)fit.height / height;
    return fit;
}
#endif
