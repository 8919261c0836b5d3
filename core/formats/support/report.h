// Failures that name their file, and allocation that reports its own.
#ifndef FORMATS_SUPPORT_REPORT_H
#define FORMATS_SUPPORT_REPORT_H

#include "base/memory.h"
#include "base/options.h"

#include <nngrad/context.h>

enum { MESSAGE_BYTES = 2048 };

// Where failures go, and what they are about.
typedef struct reporter {
    nn_context *nn;
    const char *subject; // a file or a function: it starts each message
    error_state *held;   // if set, takes the failures of a thread that must not touch the context
} reporter;

// For a question whose failure is an answer.
#define QUIETLY (&(const reporter){.subject = ""})

// Replaces control characters, which must not get from a file to a terminal. Returns the text.
char *printable(char *text);

// Each records "subject: message" unless there is a failure already.
void report(const reporter *to, nn_status code, const char *format, ...) PRINTF_LIKE(3, 4);
void report_system(const reporter *to, const char *action); // adds the text for errno

// These are false, for `return FAIL(...)`, in a way that static analysis can see.
#define FAIL(to, code, ...) (report(to, code, __VA_ARGS__), false)
#define BAD_FILE(to, ...) FAIL(to, NN_ERROR_FORMAT, __VA_ARGS__)
#define BAD_ARGUMENT(to, ...) FAIL(to, NN_ERROR_ARGUMENT, __VA_ARGS__)
#define FAIL_SYSTEM(to, action) (report_system(to, action), false)
#define OUT_OF_MEMORY(to) FAIL(to, NN_ERROR_MEMORY, "out of memory")

// The status of a public call on an object that may be NULL because making it failed.
#define STATUS_OF(object) ((object) ? nn_error_code((object)->to.nn) : NN_ERROR_ARGUMENT)

// Zeroed memory for `count` items, which may be none. NULL only on failure.
void *allocate(const reporter *to, size_t count, size_t item_bytes);
char *copy_text(const reporter *to, const char *text);
char *format_text(const reporter *to, const char *format, ...) PRINTF_LIKE(2, 3);

// Makes room for `wanted` items. `items` is the address of the pointer, which a failure leaves
// as it was. New items are not zeroed, so pages that are never used are never touched.
bool reserve(const reporter *to, void *items, size_t *capacity, size_t wanted, size_t item_bytes);
#define RESERVE(to, items, capacity, wanted)                                                       \
    ((size_t)(wanted) <= (capacity) || reserve(to, &(items), &(capacity), wanted, sizeof *(items)))

// For the lists, regions and tables of base/. The reporter must outlive it.
#define HEAP_OF(to) ((heap){.reallocate = reallocate_or_report, .user = (void *)(to)})
#define PUSH(to, list, item) LIST_PUSH(&HEAP_OF(to), list, item) // free its `items`
void *reallocate_or_report(void *to, void *block, size_t bytes);

#endif
