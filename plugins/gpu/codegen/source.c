// Writes the source of a dispatch: the dialect, the buffers, each part, and the entry point.
#include "codegen/part.h"
#include "kernels/kernels.h"

#include <stdlib.h>
#include <string.h>

static const char *const element_types[] = {"uint", "uvec2", "uvec4", "uchar", "ushort"};

static void write_switches(gpu_text *text, const gpu_traits *traits, const gpu_bundle *bundle,
                           const gpu_source *source)
{
    int64_t shared_words = 0;
    for (int32_t i = 0; i < bundle->part_count; i++)
        shared_words = gpu_max(shared_words, bundle->parts[i]->shared_words);
    const struct {
        const char *name;
        int64_t value;
    } switches[] = {
        {"THREADS", source->threads},
        {"WORD_COUNT", gpu_divide_up(bundle->word_count, 4) * 4},
        {"SHARED_VECTORS", gpu_divide_up(shared_words, 4)},
        {"SUBGROUP_SIZE", source->full_subgroups ? traits->subgroup_size : 0},
        {"UNIT_GROUPS", bundle->parts[0]->unit_groups},
        {"HAS_F64", traits->f64},
        {"HAS_I64", traits->i64},
        {"NARROW_STORAGE", traits->narrow_storage},
        {"MATH_LIBRARY", traits->math_library},
        {"ROUNDS_CORRECTLY", traits->rounds_correctly || traits->software},
        {"FAITHFUL", traits->faithful},
        {"SHORTCUTS", traits->shortcuts},
    };
    for (size_t i = 0; i < sizeof switches / sizeof *switches; i++)
        text_add(text, "#define %s %d\n", switches[i].name, (int)switches[i].value);
}

// OpenCL C takes the two lists, and GLSL the declarations.
static void write_buffers(gpu_text *text, const gpu_bundle *bundle)
{
    const gpu_binding *bindings = bundle->bindings;
    text_add(text, "#define BUFFER_LIST");
    for (int32_t i = 0; i < bundle->binding_count; i++)
        text_add(text, " PARAMETER(buffer%d, %s)", i, bindings[i].writes ? "WRITES" : "READS");
    text_add(text, "\n#define BUFFER_NAMES");
    for (int32_t i = 0; i < bundle->binding_count; i++)
        text_add(text, " buffer%d,", i);
    text_add(text, "\n");
    for (int32_t i = 0; i < bundle->binding_count; i++)
        for (size_t type = 0; type < sizeof element_types / sizeof *element_types; type++)
            if (bindings[i].types & 1U << type)
                text_add(text, "BUFFER(%d, buffer%d, %s, %s)\n", i, i,
                         bindings[i].writes ? "WRITES" : "READS", element_types[type]);
}

static void write_part(gpu_text *text, const gpu_bundle *bundle, int32_t position)
{
    const char *rest = bundle->parts[position]->text;
    for (const char *mark = strchr(rest, '@'); mark; mark = strchr(rest, '@')) {
        text_append(text, rest, (size_t)(mark - rest));
        rest = mark + 2;
        int32_t number = 0;
        for (; mark[1] != 'p' && *rest >= '0' && *rest <= '9'; rest++)
            number = 10 * number + *rest - '0';
        if (mark[1] == 'p') {
            text_append_string(text, "_");
            text_append_number(text, position);
        } else if (mark[1] == 'w') {
            text_append_string(text, "WORD(");
            text_append_number(text, bundle->first_words[position] + number);
            text_append_string(text, ")");
        } else {
            text_append_string(text, "buffer");
            text_append_number(text, bundle->places[position][number]);
        }
    }
    text_append_string(text, rest);
}

static void write_entry(gpu_text *text, const gpu_bundle *bundle)
{
    text_add(text, "ENTRY\n");
    for (int32_t i = bundle->part_count - 1; i >= 0; i--) {
        int32_t word = bundle->first_words[i] + WORK_WORD;
        if (i > 0)
            text_add(text, "    if (GROUP >= WORD(%d))", word);
        text_add(text, "    run_%d(ARGUMENTS GROUP - WORD(%d));%s\n", i, word, i ? " else" : "");
    }
    text_add(text, "END_ENTRY\n");
}

gpu_source gpu_write_source(const gpu_traits *traits, const gpu_bundle *bundle)
{
    gpu_source source = {.name = bundle->parts[0]->name,
                         .threads = bundle->parts[0]->threads,
                         .buffer_count = bundle->binding_count,
                         .sets_registers = bundle->parts[0]->whole_unit};
    for (int32_t i = 0; i < bundle->part_count; i++)
        source.full_subgroups |= bundle->parts[i]->shuffles;

    gpu_text text = {0};
    write_switches(&text, traits, bundle, &source);
    const char *const preludes[] = {traits->dialect, gpu_storage_source, gpu_arithmetic_source,
                                    gpu_division_source};
    for (size_t i = 0; i < sizeof preludes / sizeof *preludes; i++)
        text_append_string(&text, preludes[i]);
    write_buffers(&text, bundle);
    for (int32_t i = 0; i < bundle->part_count; i++)
        write_part(&text, bundle, i);
    write_entry(&text, bundle);
    if (text.failed)
        text_free(&text);
    source.text = text.bytes;
    return source;
}
