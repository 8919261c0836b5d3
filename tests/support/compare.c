// Comparisons of numbers and texts.
#include "support/support.h"

void fail_at(place where, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vprint_error(format, arguments);
    va_end(arguments);
    print_error("\n");
    _fail(where.file, where.line);
    abort();
}

bool is_close(double got, double want, double relative, double absolute)
{
    if (isnan(got) || isnan(want))
        return isnan(got) && isnan(want);
    if (isinf(got) || isinf(want))
        return got == want;
    return fabs(got - want) <= absolute + relative * fabs(want);
}

void check_close(place where, double got, double want, double relative, double absolute)
{
    if (!is_close(got, want, relative, absolute))
        fail_at(where, "got %.17g, not %.17g (within %g relative, %g absolute)", got, want,
                relative, absolute);
}

void check_contains(place where, const char *text, const char *part)
{
    if (!text || !strstr(text, part))
        fail_at(where, "\"%s\" is not in \"%s\"", part, text ? text : "(null)");
}
