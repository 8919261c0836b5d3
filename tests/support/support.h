// What every unit test includes: cmocka, comparisons, fixtures, files and commands.
#ifndef SUPPORT_SUPPORT_H
#define SUPPORT_SUPPORT_H

#include <nngrad/nn.h>

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

// The body of main, for an array of CMUnitTest. TEST_FILTER, a pattern such as "*softmax*", picks
// tests by name; it is a failure to pick none.
#define RUN_TESTS(tests) run_chosen_tests(#tests, tests, sizeof(tests) / sizeof *(tests))
int run_chosen_tests(const char *name, const struct CMUnitTest *tests, size_t count);

// A test whose *state is a new context on NN_BACKEND. It fails if it leaves the context failed.
#define CONTEXT_TEST(test) cmocka_unit_test_setup_teardown(test, context_setup, context_teardown)
int context_setup(void **state);
int context_teardown(void **state);

// ---- Comparisons --------------------------------------------------------------------------------

// |got - want| <= absolute + relative * |want|. NaN matches only NaN, an infinity only itself.
// Never use cmocka's assert_float_equal: it accepts NaN.
bool is_close(double got, double want, double relative, double absolute);

#define HERE ((place){__FILE__, __LINE__})
#define ARRAY(type, ...)                                                                           \
    (const type[]){__VA_ARGS__}, (int64_t)(sizeof((type[]){__VA_ARGS__}) / sizeof(type))

#define assert_near(got, want, relative, absolute) check_close(HERE, got, want, relative, absolute)
// Each `tolerance` below is both relative and absolute; 0 asks for equality.
#define assert_close(got, want, tolerance) check_close(HERE, got, want, tolerance, tolerance)
// The elements of a tensor of any dtype, in row-major order: from a list, or from doubles.
#define assert_values(x, tolerance, ...)                                                           \
    check_values(HERE, x, tolerance, ARRAY(double, __VA_ARGS__))
#define assert_array(x, tolerance, want, count) check_values(HERE, x, tolerance, want, count)
// Equal shapes and close elements. The two may be on different contexts.
#define assert_tensors_close(got, want, tolerance) check_tensors(HERE, got, want, tolerance)
#define assert_shape(x, ...) check_shape(HERE, x, NN_SHAPE(__VA_ARGS__))
#define assert_contains(text, part) check_contains(HERE, text, part)

// The context has not failed.
#define assert_ok(nn) check_ok(HERE, nn)
// The context failed with this code and a message that holds each text. Clears the error.
#define assert_error(nn, code, ...) check_error(HERE, nn, code, ARRAY(text_part, __VA_ARGS__))

// ---- Files and commands -------------------------------------------------------------------------

// Texts that these return live until the program exits. SOURCE_DIRECTORY and BUILD_DIRECTORY are
// string literals.

const char *formatted(const char *format, ...) __attribute__((format(printf, 1, 2)));

// A path in a folder of this program's own, which is removed when it exits. "" is the folder.
const char *temporary_path(const char *name);

// Writes a file in that folder, with any folders on the way, and returns its path.
const char *write_file(const char *name, const void *bytes, size_t size);
const char *write_text(const char *name, const char *text);

// The whole file, with a zero byte after it. `size` may be NULL.
char *read_file(const char *path, size_t *size);

typedef struct command_result {
    int status; // the exit status, or 128 plus the signal
    const char *out;
    const char *err;
} command_result;

// Runs a shell command in the temporary folder, with the built tools first on PATH.
command_result run_command(const char *format, ...) __attribute__((format(printf, 1, 2)));

#define assert_succeeded(result) check_command(HERE, result, NULL)
// The command exited with an error of its own, not by a signal, and `part` is on its stderr.
#define assert_refused(result, part) check_command(HERE, result, part)

// ---- What the macros call -----------------------------------------------------------------------

typedef struct place {
    const char *file;
    int line;
} place;
typedef const char *text_part;

void fail_at(place where, const char *format, ...) __attribute__((format(printf, 2, 3), noreturn));
void check_close(place where, double got, double want, double relative, double absolute);
void check_contains(place where, const char *text, const char *part);
void check_values(place where, nn_tensor x, double tolerance, const double *want, int64_t count);
void check_tensors(place where, nn_tensor got, nn_tensor want, double tolerance);
void check_shape(place where, nn_tensor x, nn_shape want);
void check_ok(place where, const nn_context *nn);
void check_error(place where, nn_context *nn, nn_status code, const text_part *parts,
                 int64_t count);
void check_command(place where, command_result result, const char *complaint);

#endif
