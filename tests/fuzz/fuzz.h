// What each fuzz target shares: a context, and the check that every refusal has a message.
#ifndef FUZZ_FUZZ_H
#define FUZZ_FUZZ_H

#include <nngrad/io.h>

#include <stdio.h>
#include <stdlib.h>

// Returns whether the input was taken. It must free what it makes.
static bool try_input(nn_context *nn, const uint8_t *data, size_t bytes);

static nn_context *shared_context(void)
{
    static nn_context *nn;
    if (nn)
        return nn;
    nn_context_options options;
    nn_context_options_init(&options, sizeof options);
    options.backend = "cpu";
    options.threads = 1;
    options.memory_limit = 256 << 20;
    nn = nn_context_create(&options);
    if (nn_failed(nn)) {
        fprintf(stderr, "%s\n", nn_error_message(nn));
        exit(1);
    }
    return nn;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
    nn_context *nn = shared_context();
    nn_scope scope = nn_scope_begin(nn);
    bool taken = try_input(nn, data, bytes);
    nn_scope_end(scope);
    if (!taken && !*nn_error_message(nn))
        abort();
    nn_clear_error(nn);
    return 0;
}

#endif
