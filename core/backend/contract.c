// What the core demands of a plugin's table and of a device's limits.
#include "backend/contract.h"

#include "base/memory.h"
#include "base/options.h"

#include <nngrad/probe.h>

enum { PRIMITIVE_COUNT = 8 };

// Every kernel that plugin.h describes, the primitives first. CMake copies them from there.
static const char *const kernel_names[] = {
#include "kernel_names.inc"
};

const char *nn_kernel_name(int32_t position)
{
    return position >= 0 && position < COUNT_OF(kernel_names) ? kernel_names[position] : NULL;
}

// Of the kernel's description in plugin.h. A plugin's kernel of another version is passed over.
static int32_t version_of(const char *name)
{
    return strcmp(name, "attention") == 0 || strcmp(name, "attention_grad") == 0 ? 2 : 1;
}

int32_t contract_find_kernel(const nn_plugin *table, const char *name)
{
    for (int32_t i = 0; i < table->kernel_count; i++) {
        const nn_kernel *kernel = table->kernels[i];
        if (strcmp(kernel->name, name) == 0 && kernel->version == version_of(name))
            return i;
    }
    return NN_NONE;
}

#define REFUSE(why, ...) (error_set(why, NN_ERROR_BACKEND, __VA_ARGS__), false)

static bool check_fields(const nn_plugin *table, error_state *why)
{
    const struct {
        const char *name;
        bool present;
    } fields[] = {
        {"name", table->name && *table->name},
        {"version", table->version},
        {"kernels", table->kernels},
        {"list", table->list},
        {"open", table->open},
        {"close", table->close},
        {"allocate", table->allocate},
        {"release", table->release},
        {"write", table->write},
        {"read", table->read},
        {"copy", table->copy},
        {"finish", table->finish},
        {"prepare", table->prepare},
        {"run", table->run},
        {"discard", table->discard},
    };
    for (int32_t i = 0; i < COUNT_OF(fields); i++) {
        if (!fields[i].present)
            return REFUSE(why, "its table lacks `%s`", fields[i].name);
    }
    return true;
}

static bool check_kernels(const nn_plugin *table, error_state *why)
{
    for (int32_t i = 0; i < table->kernel_count; i++) {
        const nn_kernel *kernel = table->kernels[i];
        if (!kernel || kernel->size < offsetof(nn_kernel, data) || !kernel->name)
            return REFUSE(why, "its kernel %d is missing, too small or has no name", i);
    }
    for (int32_t i = 0; i < PRIMITIVE_COUNT; i++) {
        if (contract_find_kernel(table, kernel_names[i]) == NN_NONE)
            return REFUSE(why, "it lacks the primitive `%s`, version %d", kernel_names[i],
                          version_of(kernel_names[i]));
    }
    return true;
}

bool contract_read_table(nn_plugin *copy, const nn_plugin *table, error_state *why)
{
    if (!table)
        return REFUSE(why, "nn_plugin_entry returned no table");
    if (table->size >= offsetof(nn_plugin, contract) && table->abi != NN_PLUGIN_ABI)
        return REFUSE(why, "it has plugin ABI version %d, and nngrad %s needs version %d",
                      table->abi, NN_VERSION, NN_PLUGIN_ABI);
    if (table->size < offsetof(nn_plugin, has_instruction))
        return REFUSE(why, "its table has size %zu, and must have at least %zu", table->size,
                      offsetof(nn_plugin, has_instruction));
    if (table->contract < 1)
        return REFUSE(why, "it has contract version %d, and the first is 1", table->contract);
    *copy = (nn_plugin){0};
    sized_read(copy, sizeof *copy, table);
    return check_fields(copy, why) && check_kernels(copy, why);
}

nn_limits contract_default_limits(void)
{
    return (nn_limits){.size = sizeof(nn_limits),
                       .dtypes = (1U << (NN_BOOL + 1)) - 1, // every plugin knows these
                       .max_buffers = 32,
                       .max_views = 32,
                       .max_instructions = 512,
                       .alignment = 64,
                       .max_buffer_bytes = INT64_C(1) << 60};
}

bool contract_check_limits(const nn_limits *limits, error_state *why)
{
    const struct {
        const char *name;
        int64_t value;
        int64_t least;
    } rows[] = {
        {"max_buffers", limits->max_buffers, 4},
        {"max_views", limits->max_views, 8},
        {"max_instructions", limits->max_instructions, 32},
        {"alignment", limits->alignment, 1},
        {"max_buffer_bytes", limits->max_buffer_bytes, 64},
    };
    for (int32_t i = 0; i < COUNT_OF(rows); i++) {
        if (rows[i].value < rows[i].least)
            return REFUSE(why, "its limit `%s` is %lld, and must be at least %lld", rows[i].name,
                          (long long)rows[i].value, (long long)rows[i].least);
    }
    if (limits->alignment & (limits->alignment - 1))
        return REFUSE(why, "its `alignment` %d is not a power of two", limits->alignment);
    uint32_t required = 1U << NN_F32 | 1U << NN_I32 | 1U << NN_BOOL;
    if ((limits->dtypes & required) != required)
        return REFUSE(why, "its `dtypes` lack f32, i32 or bool");
    return true;
}
