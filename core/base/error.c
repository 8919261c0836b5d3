// The sticky error: the first failure's code and message.
#include "base/error.h"

#include <stdio.h>
#include <string.h>

nn_status error_set_list(error_state *error, nn_status code, const char *prefix, const char *format,
                         va_list arguments)
{
    if (error->code != NN_OK)
        return error->code;
    error->code = code;
    error->message[0] = '\0';
    if (prefix)
        snprintf(error->message, sizeof error->message, "%s: ", prefix);
    size_t used = strlen(error->message);
    vsnprintf(error->message + used, sizeof error->message - used, format, arguments);
    return code;
}

nn_status error_set(error_state *error, nn_status code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    code = error_set_list(error, code, NULL, format, arguments);
    va_end(arguments);
    return code;
}

void error_clear(error_state *error)
{
    error->code = NN_OK;
    error->message[0] = '\0';
}
