// The list of cases, and what a running case may use: contexts, memory, random numbers, verdicts.
#ifndef HARNESS_SUITE_H
#define HARNESS_SUITE_H

#include <nngrad/nn.h>
#include <nngrad/plugin.h>

#define COUNT(list) ((int)(sizeof(list) / sizeof *(list)))
#define FORMAT(string, first) __attribute__((format(printf, string, first)))

typedef enum case_size {
    CASE_TINY,  // cheap enough for a simulator such as Oclgrind
    CASE_SMALL, // several tiles and workgroups
    CASE_LARGE  // blocked, threaded and split paths
} case_size;

typedef struct test_case test_case;
struct test_case {
    void (*run)(const test_case *self);
    case_size size;
    bool essential; // always part of --quick
    // For `run` alone.
    const void *data;
    const char *text;
    nn_dtype dtype;
    int number;
    const char *name; // set by add_case
};

void add_case(test_case self, const char *name_format, ...) FORMAT(2, 3);

// A case that needs no parameters.
typedef struct plain_case {
    const char *name;
    void (*run)(void);
    case_size size;
    bool essential;
} plain_case;

// clang-format off
#define PLAIN(function, size) {#function, function, size, false}
#define ESSENTIAL(function) {#function, function, CASE_TINY, true}
// clang-format on

void add_plain_cases(const char *family, const plain_case *list, int count);

const test_case *all_cases(int *count);

// ---- Running ------------------------------------------------------------------------------------

typedef struct suite_options {
    const char *backend;
    uint64_t seed;
    bool separate_buffers;
} suite_options;

typedef enum verdict { PASSED, FAILED, SKIPPED } verdict;

// False if the device cannot be opened; verdict_reason says why.
bool suite_open(const suite_options *options);
void suite_close(void);

verdict run_case(const test_case *self);
const char *verdict_reason(void);

// A case's random numbers depend on the seed and its name alone, so that it repeats on its own.
uint64_t case_seed(const char *name, uint64_t seed);

// ---- Inside a case ------------------------------------------------------------------------------

_Noreturn void fail_case(const char *format, ...) FORMAT(1, 2);
_Noreturn void skip_case(const char *format, ...) FORMAT(1, 2);
void expect(bool condition, const char *format, ...) FORMAT(2, 3);

// Adds a line to what is printed if the case fails.
void note(const char *format, ...) FORMAT(1, 2);

typedef enum context_kind {
    USUAL,
    PRIMITIVES, // no fast kernels, and no optional instructions
    UNFUSED,    // a kernel for each op, and a buffer for each result
    // These go through the proxy, which fails a plan that breaks the contract.
    AUDITED, // otherwise as USUAL
    GUARDED, // a launch that changes a byte outside its outputs fails too
    LIMITED, // the least limits that a device may have
    CONTEXT_KINDS
} context_kind;

// Cases share these contexts. Each has a scope that ends with the case.
nn_context *context(context_kind kind);

// Ends that scope now, for a case about what the end of the outermost scope does.
void leave_scope(context_kind kind);

// A new one, which the case owns until it ends.
nn_context *own_context(context_kind kind);

// Fails the case if the context has failed.
void expect_no_error(nn_context *nn);

// The context must have failed with this code, and a message that holds each of the '|'-separated
// words. Clears the error.
void expect_error(nn_context *nn, nn_status code, const char *words);

// Makes the next two speak of another context than USUAL, until the case ends.
void go_by_dtypes_of(context_kind kind);

// Skips the case on a device without this dtype.
void require_dtype(nn_dtype dtype);

// Whether the core stands in for an optional instruction on this context.
bool is_lowered(const nn_context *nn, nn_opcode opcode, nn_dtype dtype);

// What the ops return indices and integer sums as.
nn_dtype index_dtype(void);

// Has `action` called when the case ends, whatever its verdict; the last one first.
void defer(void (*action)(void *), void *argument);

// Zeroed memory that lasts until the case ends, or until `unwind` goes back to an earlier mark.
void *scratch(size_t bytes);
const char *formatted(const char *format, ...) FORMAT(1, 2);
size_t deferred_mark(void);
void unwind(size_t mark);

uint64_t random_bits(void);
int64_t random_below(int64_t bound);
double random_between(double low, double high);

#endif
