// Arrays of doubles on the host: the inputs of cases, and what the references compute with.
#ifndef HARNESS_ARRAY_H
#define HARNESS_ARRAY_H

#include "harness/suite.h"

// Row-major, and valid until the case ends. An operand that is left out has no `values`.
typedef struct array {
    nn_dtype dtype; // on the device
    nn_shape shape;
    int64_t count;
    double *values;
    // What each element's rounding error is proportional to: for a sum, the sizes of its terms
    // added up. NULL: the element's own size.
    double *magnitudes;
    double *allowances; // absolute errors that an element may have besides; with `magnitudes`
    int64_t terms;      // in each sum
    bool truncated;     // matrix units may make these sums
} array;

array new_array(nn_dtype dtype, nn_shape shape);               // zeros
array new_sums(nn_dtype dtype, nn_shape shape, int64_t terms); // zeros, with magnitudes
array new_formulas(nn_dtype dtype, nn_shape shape);            // the same, for a few rounded steps
array copy_of(array x);
array reshaped(array x, nn_shape shape); // shares x's elements

// Uniform in [low, high), and exact in the dtype.
array random_array(nn_dtype dtype, nn_shape shape, double low, double high);

// Adds a term to element i of an array from new_sums.
void add_term(array sums, int64_t i, double term);

// The same where the roundings cannot be expected to cancel: allows the worst case of this step.
void add_running_term(array sums, int64_t i, double term);

// Allows for a value of this size that the op rounds to its dtype on the way to element i.
void allow_rounding(array sums, int64_t i, double size);

// Adds `count` products of strided values to it.
void add_products(array sums, int64_t i, const double *a, int64_t a_stride, const double *b,
                  int64_t b_stride, int64_t count);

// Puts the context under TF32 until the case ends, and has the references allow for that.
void use_rough_products(nn_context *nn);

// The gap above 1 in a product's factors: 0 unless they are rough.
double factor_epsilon(void);

// What rough factors may move a sum of products by, given the root of the sum of their squares.
double rough_error(double norm);

double largest_size(array x); // of the finite elements

// ---- Shapes and walks ---------------------------------------------------------------------------

int64_t shape_count(nn_shape shape);
bool same_shape(nn_shape a, nn_shape b);
nn_shape broadcast_shape(nn_shape a, nn_shape b);
nn_shape with_axis(nn_shape shape, int axis, int64_t size); // inserts one
nn_shape without_axis(nn_shape shape, int axis);
int64_t size_from_end(array x, int distance); // 1 for the last axis; 1 if there is no such axis
const char *shape_text(nn_shape shape);

typedef struct cursor {
    nn_shape shape;
    int64_t at[NN_MAX_RANK];
    int64_t flat;
    int64_t count;
} cursor;

cursor cursor_start(nn_shape shape);
void cursor_step(cursor *place);

// NOLINTBEGIN(bugprone-macro-parentheses): it declares `place`
#define FOR_EACH(place, shape)                                                                     \
    for (cursor place = cursor_start(shape); (place).flat < (place).count; cursor_step(&(place)))
// NOLINTEND(bugprone-macro-parentheses)

// The element of x under a cursor, to whose rank x broadcasts.
int64_t flat_index(array x, const cursor *place);
double value_at(array x, const cursor *place);

// Axis i of the result is axis order.axes[i] of x. Both copy, magnitudes too.
array permuted(array x, nn_axes order);
array swapped(array x, int first, int second);

// ---- Dtypes -------------------------------------------------------------------------------------

#define FLOAT_BIT(dtype, name, kind, ...) | ((kind) == NN_KIND_FLOAT) << (dtype)

// Sets of dtypes.
enum {
    ANY_DTYPE = (1 << NN_DTYPE_COUNT) - 1,
    FLOATS = 0 NN_DTYPES(FLOAT_BIT),
    NUMBERS = ANY_DTYPE & ~(1 << NN_BOOL),
    INTEGERS = NUMBERS & ~FLOATS
};

bool is_narrow_float(nn_dtype dtype);
nn_dtype register_dtype(nn_dtype dtype); // what it is computed in
double epsilon_of(nn_dtype dtype);       // the gap above 1
double smallest_normal(nn_dtype dtype);  // what is smaller may be flushed to zero

// What is left of a value in a dtype: floats round to nearest even, integers truncate and wrap.
double round_to(nn_dtype dtype, double value);

// Element i of raw memory.
void encode(nn_dtype dtype, void *memory, int64_t i, double value);
double decode(nn_dtype dtype, const void *memory, int64_t i);

// PyTorch's promotion, and the float dtype that a function such as exp gives.
nn_dtype promoted(array a, array b);
nn_dtype floating(nn_dtype dtype);

// ---- To and from the device ---------------------------------------------------------------------

nn_tensor upload(nn_context *nn, array x);
array download(nn_context *nn, nn_tensor x); // fails the case if the context fails

// Inputs come from host memory, so that no planner can fold them away.
nn_tensor upload_list(nn_dtype dtype, nn_shape shape, const char *numbers);

// "1,2.5,-inf": a list that is too short repeats.
array parse_array(nn_dtype dtype, nn_shape shape, const char *numbers);

// ---- Comparing ----------------------------------------------------------------------------------

// Each fails the case, naming the worst element, unless dtypes, shapes and values agree. NaN
// matches only NaN, and an infinity only itself.

// Allows `ulps` rounding errors in each step of a blocked sum; compare.c has the model. With 0 the
// result must be the expected value, correctly rounded.
void expect_close(const char *what, array got, array expected, double ulps);

// Allows the same absolute error everywhere.
void expect_within(const char *what, array got, array expected, double tolerance);

// The same, and the rounding of each element to its dtype.
void expect_rounded_within(const char *what, array got, array expected, double tolerance);

// For values worked out by hand, to six digits.
void expect_list(const char *what, nn_tensor got, const char *numbers);

#endif
