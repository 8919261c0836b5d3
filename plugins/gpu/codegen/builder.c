// Collects a part's text, names and words.
#include "codegen/part.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define HARDWARE_THREADS 256
#define SOFTWARE_THREADS 64

// What one compute unit of a slow device does in a second.
#define UNIT_OPERATIONS 4e10
#define UNIT_BYTES 2e9
#define SOFTWARE_SLOWDOWN 20

const gpu_traits *gpu_traits_of(const gpu_builder *builder)
{
    return builder->traits;
}

int32_t gpu_usual_threads(const gpu_traits *traits)
{
    int32_t threads = traits->software ? SOFTWARE_THREADS : HARDWARE_THREADS;
    while (threads > traits->max_threads)
        threads /= 2;
    return threads;
}

void gpu_set_threads(gpu_builder *builder, int32_t threads)
{
    builder->part.threads = threads;
}

void gpu_expect_groups(gpu_builder *builder, int32_t groups)
{
    builder->part.unit_groups = builder->traits->budgets_registers ? groups : 0;
}

void gpu_take_whole_unit(gpu_builder *builder)
{
    builder->part.whole_unit = true;
}

void gpu_use_shared(gpu_builder *builder, int64_t words)
{
    if (4 * words > builder->traits->shared_bytes)
        gpu_refuse(builder, NN_ERROR_UNSUPPORTED, "it needs more than the device's shared memory");
    builder->part.shared_words = (int32_t)gpu_max(builder->part.shared_words, words);
}

void gpu_refuse(gpu_builder *builder, nn_status status, const char *reason)
{
    if (builder->status == NN_OK) {
        builder->status = status;
        builder->failure = reason;
    }
}

// ---- Text ---------------------------------------------------------------------------------------

void gpu_paste(gpu_builder *builder, const char *source)
{
    text_append_string(&builder->text, source);
}

static void paste_item(gpu_builder *builder, const char *source, const char *end, gpu_item item,
                       int32_t position)
{
    gpu_phrase number = gpu_format("%d", position);
    const char *const holes[][2] = {{"<N>", number.text},
                                    {"<NAME>", item.name},
                                    {"<TYPE>", item.type},
                                    {"<VALUE>", item.value},
                                    {"<FLAG>", item.flag ? "1" : "0"}};
    for (const char *at = strchr(source, '<'); at && at < end; at = strchr(at + 1, '<')) {
        for (size_t i = 0; i < sizeof holes / sizeof *holes; i++) {
            if (at[1] == holes[i][0][1] && strncmp(at, holes[i][0], strlen(holes[i][0])) == 0) {
                text_append(&builder->text, source, (size_t)(at - source));
                text_append_string(&builder->text, holes[i][1]);
                source = at + strlen(holes[i][0]);
            }
        }
    }
    text_append(&builder->text, source, (size_t)(end - source));
}

void gpu_paste_for(gpu_builder *builder, const char *source, gpu_item item)
{
    paste_item(builder, source, source + strlen(source), item, 0);
}

void gpu_paste_each(gpu_builder *builder, const char *source, const gpu_item *items, int32_t count)
{
    for (const char *mark = strstr(source, "#each\n"); mark; mark = strstr(source, "#each\n")) {
        const char *end = strstr(mark, "#end\n");
        if (!end)
            break; // the driver's compiler will object
        text_append(&builder->text, source, (size_t)(mark - source));
        for (int32_t i = 0; i < count; i++)
            if (items[i].name)
                paste_item(builder, mark + strlen("#each\n"), end, items[i], i);
        source = end + strlen("#end\n");
    }
    gpu_paste(builder, source);
}

void gpu_print(gpu_builder *builder, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    text_add_list(&builder->text, format, arguments);
    va_end(arguments);
}

static size_t bucket_of(const char *name, size_t length)
{
    return length ? (name[0] + 7 * name[length / 2] + 31 * name[length - 1] + length) % NAME_BUCKETS
                  : 0;
}

// Copies as much as fits, and returns that length.
static uint8_t copy_string(char *to, size_t room, const char *from)
{
    size_t length = strnlen(from, room - 1);
    memcpy(to, from, length);
    to[length] = 0;
    return (uint8_t)length;
}

void gpu_define(gpu_builder *builder, const char *name, const char *text)
{
    if (builder->definition_count == MAX_DEFINITIONS) {
        gpu_refuse(builder, NN_ERROR_UNSUPPORTED, "it defines too many names");
        return;
    }
    gpu_definition *made = &builder->definitions[builder->definition_count++];
    made->name_length = copy_string(made->name, sizeof made->name, name);
    made->value_length = copy_string(made->value.text, sizeof made->value.text, text);
    uint8_t *bucket = &builder->buckets[bucket_of(made->name, made->name_length)];
    made->earlier = *bucket;
    *bucket = (uint8_t)builder->definition_count;
}

static const gpu_definition *look_up(const gpu_builder *builder, const char *name, size_t length)
{
    for (int32_t next = builder->buckets[bucket_of(name, length)]; next;) {
        const gpu_definition *known = &builder->definitions[next - 1];
        if (known->name_length == length && memcmp(known->name, name, length) == 0)
            return known;
        next = known->earlier;
    }
    return NULL;
}

bool gpu_is_defined(const gpu_builder *builder, const char *name)
{
    return look_up(builder, name, strlen(name));
}

static bool is_indented(const char *text, const char *at)
{
    while (at > text && at[-1] != '\n')
        at--;
    return *at == ' ';
}

static size_t name_length(const char *name)
{
    const char *end = name;
    while (*end == '_' || (*end >= '0' && *end <= '9') || (*end >= 'a' && *end <= 'z') ||
           (*end >= 'A' && *end <= 'Z'))
        end++;
    return (size_t)(end - name);
}

// Replaces each $name, as builder.h describes.
static void expand(const gpu_builder *builder, gpu_text *result)
{
    const char *text = text_string(&builder->text);
    const char *rest = text;
    text_clear(result);
    for (const char *mark = strchr(rest, '$'); mark; mark = strchr(rest, '$')) {
        text_append(result, rest, (size_t)(mark - rest));
        const char *name = mark + 1;
        size_t length = name_length(name);
        const gpu_definition *known = look_up(builder, name, length);
        rest = name + length;
        if (known) {
            text_append(result, known->value.text, known->value_length);
            continue;
        }
        bool is_function = *rest == '(';
        bool is_declared = is_function && !is_indented(text, mark);
        if (is_declared)
            text_append_string(result, "INLINE ");
        text_append(result, name, length);
        text_append_string(result, "@p");
        if (is_function)
            text_append_string(result, is_declared ? "(PARAMETERS " : "(ARGUMENTS ");
        rest += is_function;
    }
    text_append_string(result, rest);
}

// ---- Numbers ------------------------------------------------------------------------------------

void gpu_check_size(gpu_builder *builder, int64_t size)
{
    if (size < INT32_MIN || size > INT32_MAX)
        gpu_refuse(builder, NN_ERROR_UNSUPPORTED, "a size is over the limit of 2^31 - 1 elements");
}

static gpu_phrase literal(gpu_builder *builder, int64_t value)
{
    gpu_check_size(builder, value);
    if (value == INT32_MIN)
        return gpu_format("int(0x80000000u)");
    return gpu_format(value < 0 ? "(%" PRId64 ")" : "%" PRId64, value);
}

// Once the device's words are used up, numbers are compiled in.
gpu_phrase gpu_word(gpu_builder *builder, int64_t value)
{
    gpu_part *part = &builder->part;
    if (value != (int32_t)value ||
        part->word_count + builder->scalar_words >= builder->traits->max_words / 4 * 4)
        return literal(builder, value);
    part->words[part->word_count] = (uint32_t)value;
    return gpu_format("@w%d", part->word_count++);
}

typedef gpu_phrase number_writer(gpu_builder *builder, int64_t value);

// Granlund and Montgomery's multiplier: n / d = (mul_hi(n, multiplier) + n) >> shift.
static gpu_phrase reciprocal(gpu_builder *builder, int64_t divisor, number_writer *write)
{
    uint64_t positive = (uint64_t)gpu_min(gpu_max(divisor, 1), INT32_MAX);
    int32_t shift = gpu_log2_up((int64_t)positive);
    uint64_t multiplier = (((UINT64_C(1) << shift) - positive) << 32) / positive + 1;
    gpu_phrase first = write(builder, (int32_t)(uint32_t)multiplier);
    return gpu_format("%s, %s", first.text, write(builder, shift).text);
}

gpu_phrase gpu_reciprocal(gpu_builder *builder, int64_t divisor)
{
    return reciprocal(builder, divisor, gpu_word);
}

int32_t gpu_encode(nn_dtype type, nn_number number, uint32_t *words)
{
    uint64_t bits = (uint64_t)number.integer;
    if (type == NN_F32) {
        float narrow = (float)number.real;
        memcpy(words, &narrow, sizeof narrow);
        return 1;
    }
    words[0] = (uint32_t)bits;
    if (type != NN_F64 && type != NN_I64)
        return 1;
    words[1] = (uint32_t)(bits >> 32);
    return 2;
}

static gpu_phrase decode(nn_dtype type, gpu_phrase low, gpu_phrase high)
{
    if (type == NN_F64 || type == NN_I64)
        return gpu_format("bits_%s(uvec2(uint(%s), uint(%s)))", gpu_type_name(type), low.text,
                          high.text);
    if (type == NN_F32)
        return gpu_format("bits_float(uint(%s))", low.text);
    return type == NN_BOOL ? gpu_format("(%s != 0)", low.text) : low;
}

gpu_phrase gpu_number(gpu_builder *builder, nn_dtype type, nn_number number)
{
    uint32_t words[2] = {0};
    int32_t count = gpu_encode(type, number, words);
    gpu_phrase low = gpu_word(builder, (int32_t)words[0]);
    return decode(type, low, count == 2 ? gpu_word(builder, (int32_t)words[1]) : low);
}

gpu_phrase gpu_scalar(gpu_builder *builder, nn_dtype type, int32_t scalar)
{
    gpu_part *part = &builder->part;
    int32_t word = part->word_count;
    if (word + 2 > builder->traits->max_words / 4 * 4) {
        gpu_refuse(builder, NN_ERROR_UNSUPPORTED, "its scalars exceed the device's arguments");
        return gpu_format("0");
    }
    part->patches[part->patch_count++] = (gpu_patch){word, scalar, type};
    part->word_count += gpu_encode(type, (nn_number){0}, &part->words[word]);
    return decode(type, gpu_format("@w%d", word), gpu_format("@w%d", word + 1));
}

void gpu_constant(gpu_builder *builder, const char *name, int64_t value)
{
    gpu_define(builder, name, literal(builder, value).text);
}

void gpu_argument(gpu_builder *builder, const char *name, int64_t value)
{
    gpu_define(builder, name, gpu_word(builder, value).text);
}

void gpu_real_argument(gpu_builder *builder, const char *name, float value)
{
    gpu_define(builder, name, gpu_number(builder, NN_F32, (nn_number){.real = value}).text);
}

void gpu_attribute(gpu_builder *builder, const char *name, int32_t position, nn_dtype type)
{
    const nn_launch *launch = builder->launch;
    int32_t scalar = launch->attribute_scalars ? launch->attribute_scalars[position] : NN_NONE;
    gpu_phrase value = scalar == NN_NONE ? gpu_number(builder, type, launch->attributes[position])
                                         : gpu_scalar(builder, type, scalar);
    gpu_define(builder, name, value.text);
}

void gpu_setting(gpu_builder *builder, const char *name, int64_t value)
{
    (builder->traits->software ? gpu_argument : gpu_constant)(builder, name, value);
}

static void define_divisor(gpu_builder *builder, const char *name, int64_t value,
                           number_writer *write)
{
    gpu_define(builder, name, write(builder, value).text);
    gpu_define(builder, gpu_format("by_%s", name).text, reciprocal(builder, value, write).text);
}

void gpu_divisor(gpu_builder *builder, const char *name, int64_t value)
{
    define_divisor(builder, name, value, gpu_word);
}

void gpu_divisor_setting(gpu_builder *builder, const char *name, int64_t value)
{
    define_divisor(builder, name, value, builder->traits->software ? gpu_word : literal);
}

// ---- Parts --------------------------------------------------------------------------------------

static void begin_part(gpu_builder *builder, int32_t launch)
{
    builder->part = (gpu_part){.launch = launch,
                               .threads = gpu_usual_threads(builder->traits),
                               .word_count = WORK_WORD + 1,
                               .bindings = builder->bindings,
                               .words = builder->words,
                               .patches = builder->patches};
    builder->definition_count = 0;
    memset(builder->buckets, 0, sizeof builder->buckets);
    text_clear(&builder->text);
}

static int32_t count_scalar_words(const nn_program *program)
{
    int32_t count = 0;
    for (int32_t i = 0; program && i < program->instruction_count; i++)
        count += program->instructions[i]->opcode == NN_INSTR_SCALAR ? 2 : 0;
    for (int32_t i = 0; program && i < program->view_count; i++)
        count += program->views[i]->shift != NN_NONE ? 2 : 0;
    return count;
}

void gpu_begin_launch(gpu_builder *builder, const nn_plan *plan, int32_t position)
{
    const nn_launch *launch = plan->launches[position];
    builder->launch = launch;
    builder->scalar_words = count_scalar_words(launch->body) + count_scalar_words(launch->epilogue);
    builder->scalar_words += launch->attribute_scalars ? launch->attribute_count : 0;
    begin_part(builder, position);
}

static double estimate_duration(const gpu_builder *builder, double operations)
{
    double bytes = 0;
    for (int32_t i = 0; i < builder->part.binding_count; i++)
        bytes += (double)(builder->bindings[i].end_byte - builder->bindings[i].first_byte);
    double seconds = operations / UNIT_OPERATIONS + bytes / UNIT_BYTES;
    return seconds * (builder->traits->software ? SOFTWARE_SLOWDOWN : 1) /
           (double)gpu_max(builder->traits->compute_units, 1);
}

static void *duplicate(const void *items, size_t bytes)
{
    void *copy = malloc(bytes + 1);
    return copy ? memcpy(copy, items, bytes) : NULL;
}

static bool keep_part(gpu_builder *builder)
{
    if (builder->part_count == builder->part_capacity) {
        int32_t capacity = 2 * builder->part_capacity + 16;
        gpu_part *parts = realloc(builder->parts, capacity * sizeof *parts);
        if (!parts)
            return false;
        builder->parts = parts;
        builder->part_capacity = capacity;
    }
    gpu_part *part = &builder->parts[builder->part_count++];
    expand(builder, &builder->expanded);
    *part = builder->part;
    part->text_length = builder->expanded.length;
    part->text = duplicate(text_string(&builder->expanded),
                           builder->expanded.failed ? 0 : part->text_length + 1);
    part->bindings = duplicate(part->bindings, part->binding_count * sizeof *part->bindings);
    part->words = duplicate(part->words, part->word_count * sizeof *part->words);
    part->patches = duplicate(part->patches, part->patch_count * sizeof *part->patches);
    return !builder->text.failed && !builder->expanded.failed && part->text && part->bindings &&
           part->words && part->patches;
}

void gpu_finish_part(gpu_builder *builder, const char *name, int64_t groups, double operations)
{
    gpu_part *part = &builder->part;
    part->name = name;
    part->groups = groups;
    part->duration = estimate_duration(builder, operations);
    if (groups > INT32_MAX)
        gpu_refuse(builder, NN_ERROR_UNSUPPORTED, "it is over the limit of 2^31 - 1 work groups");
    if (builder->status == NN_OK && !keep_part(builder))
        gpu_refuse(builder, NN_ERROR_MEMORY, "out of host memory");
    begin_part(builder, part->launch);
}

gpu_builder *gpu_builder_create(const gpu_traits *traits)
{
    gpu_builder *builder = calloc(1, sizeof *builder);
    if (builder)
        builder->traits = traits;
    return builder;
}

void gpu_builder_destroy(gpu_builder *builder)
{
    for (int32_t i = 0; i < builder->part_count; i++) {
        free(builder->parts[i].text);
        free(builder->parts[i].bindings);
        free(builder->parts[i].words);
        free(builder->parts[i].patches);
    }
    free(builder->parts);
    text_free(&builder->text);
    text_free(&builder->expanded);
    free(builder);
}
