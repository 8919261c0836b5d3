// The sticky error: the first failure's code and message.
#ifndef BASE_ERROR_H
#define BASE_ERROR_H

#include <nngrad/types.h>

#include <stdarg.h>

#define PRINTF_LIKE(format_at, first_at) __attribute__((format(printf, format_at, first_at)))

enum { ERROR_MESSAGE_BYTES = 4096 };

typedef struct error_state {
    nn_status code;
    char message[ERROR_MESSAGE_BYTES];
} error_state;

// Each records the failure unless there is one already, and returns the recorded code.
nn_status error_set(error_state *error, nn_status code, const char *format, ...) PRINTF_LIKE(3, 4);
// The message reads "prefix: ...", unless the prefix is NULL.
nn_status error_set_list(error_state *error, nn_status code, const char *prefix, const char *format,
                         va_list arguments) PRINTF_LIKE(4, 0);

void error_clear(error_state *error);

#endif
