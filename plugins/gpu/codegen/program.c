// Translates a scalar program into a function. Register 7 becomes r7, or r7x to r7w where the
// function does four elements and they differ.
#include "codegen/part.h"

#include <string.h>

// In a form, #0 to #4 are the arguments, #A is the type of the first, #T that of the result,
// and #D the dtype that the instruction names.
static const struct {
    const char *real;
    const char *integer; // NULL: as for reals
    const char *boolean; // likewise
} forms[] = {
    [NN_INSTR_SELECT] = {"#0 ? #1 : #2", NULL, NULL},
    [NN_INSTR_ADD] = {"add_#T(#0, #1)", NULL, NULL},
    [NN_INSTR_SUB] = {"#0 - #1", "add_#T(#0, negate_#T(#1))", NULL},
    [NN_INSTR_MUL] = {"multiply_#T(#0, #1)", NULL, NULL},
    [NN_INSTR_DIV] = {"divide_#T(#0, #1)", NULL, NULL},
    [NN_INSTR_MIN] = {"min_#T(#0, #1)", NULL, NULL},
    [NN_INSTR_MAX] = {"max_#T(#0, #1)", NULL, NULL},
    [NN_INSTR_NEG] = {"negate_#T(#0)", NULL, NULL},
    [NN_INSTR_ABS] = {"fabs(#0)", "#0 < 0 ? negate_#T(#0) : #0", NULL},
    [NN_INSTR_EQUAL] = {"#0 == #1", NULL, NULL},
    [NN_INSTR_NOT_EQUAL] = {"!(#0 == #1)", NULL, NULL},
    [NN_INSTR_LESS] = {"ordered_#A(#0 < #1, #0, #1)", NULL, NULL},
    [NN_INSTR_LESS_EQUAL] = {"ordered_#A(#0 <= #1, #0, #1)", NULL, NULL},
    [NN_INSTR_AND] = {"#0 & #1", NULL, "#0 && #1"},
    [NN_INSTR_OR] = {"#0 | #1", NULL, "#0 || #1"},
    [NN_INSTR_XOR] = {"#0 ^ #1", NULL, "#0 != #1"},
    [NN_INSTR_FLOOR] = {"floor(#0)", NULL, NULL},
    [NN_INSTR_ROUND] = {"round_#T(#0)", NULL, NULL},
    [NN_INSTR_SQRT] = {"sqrt_#T(#0)", NULL, NULL},
    [NN_INSTR_LDEXP] = {"scale_#T(#0, #1)", NULL, NULL},
    [NN_INSTR_EXPONENT] = {"exponent_#A(#0)", NULL, NULL},
    [NN_INSTR_RANDOM] = {"random_word(#A_bits(#0), #1, #2, #3, #4)", NULL, NULL},
    [NN_INSTR_EXP] = {"exp_#T(#0)", NULL, NULL},
    [NN_INSTR_LOG] = {"log(#0)", NULL, NULL},
    [NN_INSTR_EXPM1] = {"expm1(#0)", NULL, NULL},
    [NN_INSTR_LOG1P] = {"log1p(#0)", NULL, NULL},
    [NN_INSTR_SIN] = {"sin(#0)", NULL, NULL},
    [NN_INSTR_COS] = {"cos(#0)", NULL, NULL},
    [NN_INSTR_ATAN] = {"atan(#0)", NULL, NULL},
    [NN_INSTR_TANH] = {"tanh_#T(#0)", NULL, NULL},
    [NN_INSTR_ERF] = {"erf(#0)", NULL, NULL},
    [NN_INSTR_POW] = {"pow(#0, #1)", NULL, NULL},
    [NN_INSTR_FMOD] = {"fmod(#0, #1)", NULL, NULL},
};

static const char lane_names[] = "xyzw";

typedef struct translation {
    gpu_builder *builder;
    const nn_program *program;
    gpu_program_form form;
    gpu_coordinates coordinates;
    bool varies[MAX_INSTRUCTIONS]; // from lane to lane
} translation;

static bool is_real(nn_dtype type)
{
    return type == NN_F32 || type == NN_F64;
}

static gpu_phrase register_name(const translation *self, int32_t number, int32_t lane)
{
    return gpu_format("r%d%.*s", number, self->varies[number], &lane_names[lane]);
}

static int32_t lane_count(const translation *self, int32_t number)
{
    return self->varies[number] ? 4 : 1;
}

// EXACT keeps a compiler from rearranging the arithmetic, or assuming that it is finite.
static void declare(translation *self, int32_t number, int32_t lane)
{
    nn_dtype type = self->program->instructions[number]->type;
    gpu_print(self->builder, "    %s%s %s = ", is_real(type) ? "EXACT " : "", gpu_type_name(type),
              register_name(self, number, lane).text);
}

static void define_once(translation *self, int32_t number, gpu_phrase value)
{
    declare(self, number, 0);
    gpu_print(self->builder, "%s;\n", value.text);
}

// ---- Views --------------------------------------------------------------------------------------

static const nn_view *view_of(const translation *self, int32_t number)
{
    return self->program->views[self->program->instructions[number]->number.integer];
}

// The distance from one lane's element to the next one's.
static int64_t lane_stride(const translation *self, const nn_view *view)
{
    const gpu_coordinates *coordinates = &self->coordinates;
    return self->form.vectorized ? view->strides[coordinates->at[coordinates->count - 1].axis] : 0;
}

static bool is_vector(const translation *self, const nn_view *view)
{
    bool aligned = lane_stride(self, view) == 1 && gpu_dtype_bytes(view->dtype) <= 4 &&
                   view->offset % 4 == 0 && view->shift == NN_NONE;
    for (int32_t i = 0; i + 1 < self->coordinates.count; i++)
        aligned &= view->strides[self->coordinates.at[i].axis] % 4 == 0;
    return aligned;
}

// Declares atN, the first lane's element number, and stepN, unless the lanes are one vector.
static void locate(translation *self, int32_t number, nn_dtype type, bool vector)
{
    gpu_builder *builder = self->builder;
    const nn_view *view = view_of(self, number);
    gpu_print(builder, "    %s at%d = %s", gpu_type_name(type), number,
              gpu_number(builder, type, (nn_number){.integer = view->offset}).text);
    if (view->shift != NN_NONE)
        gpu_print(builder, " + %s", gpu_scalar(builder, type, view->shift).text);
    gpu_print_strides(builder, &self->coordinates, view, type);
    gpu_paste(builder, ";\n");
    nn_number step = {.integer = lane_stride(self, view)};
    self->varies[number] = step.integer != 0;
    if (self->varies[number] && !vector)
        gpu_print(builder, "    %s step%d = %s;\n", gpu_type_name(type), number,
                  gpu_number(builder, type, step).text);
}

static gpu_phrase place(int32_t number, int32_t lane)
{
    return lane ? gpu_format("at%d + %d * step%d", number, lane, number)
                : gpu_format("at%d", number);
}

static void write_index(translation *self, int32_t number)
{
    locate(self, number, self->program->instructions[number]->type, false);
    for (int32_t lane = 0; lane < lane_count(self, number); lane++) {
        declare(self, number, lane);
        gpu_print(self->builder, "%s;\n", place(number, lane).text);
    }
}

// Four floats travel as a vec4, and four of anything else as a uvec4.
static void write_load(translation *self, int32_t number)
{
    gpu_builder *builder = self->builder;
    const nn_view *view = view_of(self, number);
    nn_dtype type = self->program->instructions[number]->type;
    const char *dtype = gpu_dtype_name(view->dtype);
    bool vector = is_vector(self, view);
    int32_t binding = gpu_bind(builder, view, vector ? GPU_LOAD4 : GPU_LOAD);
    locate(self, number, NN_I32, vector);
    if (vector)
        gpu_print(builder, "    %s four%d = load4_%s(@b%d, at%d);\n",
                  is_real(type) ? "vec4" : "uvec4", number, dtype, binding, number);
    for (int32_t lane = 0; lane < lane_count(self, number); lane++) {
        declare(self, number, lane);
        if (vector)
            gpu_print(builder, "%s(four%d.%c%s);\n", type == NN_BOOL ? "" : gpu_type_name(type),
                      number, lane_names[lane], type == NN_BOOL ? " != 0u" : "");
        else
            gpu_print(builder, "load_%s(@b%d, %s);\n", dtype, binding, place(number, lane).text);
    }
}

static void write_store(translation *self, int32_t number)
{
    gpu_builder *builder = self->builder;
    const nn_instruction *store = self->program->instructions[number];
    const nn_view *view = view_of(self, number);
    const char *dtype = gpu_dtype_name(view->dtype);
    bool vector = is_vector(self, view);
    int32_t binding = gpu_bind(builder, view, vector ? GPU_STORE4 : GPU_STORE);
    locate(self, number, NN_I32, vector);
    if (vector)
        gpu_print(builder, "    store4_%s(@b%d, at%d, %s(", dtype, binding, number,
                  is_real(store->type) ? "vec4" : "uvec4");
    for (int32_t lane = 0; lane < lane_count(self, number); lane++) {
        gpu_phrase value = register_name(self, store->arguments[0], lane);
        if (vector)
            gpu_print(builder, "%s(%s)%s", is_real(store->type) ? "" : "uint", value.text,
                      lane < 3 ? ", " : "));\n");
        else
            gpu_print(builder, "    store_%s(@b%d, %s, %s);\n", dtype, binding,
                      place(number, lane).text, value.text);
    }
}

// ---- Arithmetic ---------------------------------------------------------------------------------

static const char *form_of(const nn_instruction *instruction)
{
    nn_opcode opcode = instruction->opcode;
    nn_dtype type = instruction->type;
    if (opcode == NN_INSTR_CAST)
        return type == NN_BOOL ? "!(#0 == #A(0))" : "#T(#0)";
    if (opcode == NN_INSTR_NARROW) {
        nn_dtype dtype = (nn_dtype)instruction->number.integer;
        return gpu_register_type(dtype) == dtype ? "#0" : "narrow_#D(#0)";
    }
    const char *special = type == NN_BOOL ? forms[opcode].boolean : forms[opcode].integer;
    return special && !is_real(type) ? special : forms[opcode].real;
}

static void write_form(translation *self, const nn_instruction *instruction, int32_t lane)
{
    gpu_builder *builder = self->builder;
    const char *rest = form_of(instruction);
    nn_dtype first = self->program->instructions[instruction->arguments[0]]->type;
    for (const char *mark = strchr(rest, '#'); mark; mark = strchr(rest, '#')) {
        text_append(&builder->text, rest, (size_t)(mark - rest));
        rest = mark + 2;
        if (mark[1] == 'T' || mark[1] == 'A')
            gpu_paste(builder, gpu_type_name(mark[1] == 'T' ? instruction->type : first));
        else if (mark[1] == 'D')
            gpu_paste(builder, gpu_dtype_name((nn_dtype)instruction->number.integer));
        else
            gpu_paste(builder,
                      register_name(self, instruction->arguments[mark[1] - '0'], lane).text);
    }
    gpu_print(builder, "%s;\n", rest);
}

static void write_arithmetic(translation *self, int32_t number)
{
    const nn_instruction *instruction = self->program->instructions[number];
    for (int32_t i = 0; i < instruction->argument_count; i++)
        self->varies[number] |= self->varies[instruction->arguments[i]];
    for (int32_t lane = 0; lane < lane_count(self, number); lane++) {
        declare(self, number, lane);
        write_form(self, instruction, lane);
    }
}

static void write_result(translation *self, int32_t number)
{
    const nn_instruction *result = self->program->instructions[number];
    self->varies[number] = self->form.vectorized;
    for (int32_t lane = 0; lane < lane_count(self, number); lane++) {
        declare(self, number, lane);
        gpu_print(self->builder, "%s(result%d%s%.*s);\n", gpu_type_name(result->type),
                  (int)result->number.integer, self->form.vectorized ? "." : "",
                  self->form.vectorized, &lane_names[lane]);
    }
}

static void write_yield(translation *self, const nn_instruction *yield)
{
    bool vectorized = self->form.vectorized;
    for (int32_t lane = 0; lane < (vectorized ? 4 : 1); lane++)
        gpu_print(self->builder, "    yielded.value%d%s%.*s = %s;\n", (int)yield->number.integer,
                  vectorized ? "." : "", vectorized, &lane_names[lane],
                  register_name(self, yield->arguments[0], lane).text);
}

// Constants are words too: many come from sizes, and a GPU reads a word as fast as a literal.
static void write_instruction(translation *self, int32_t number)
{
    gpu_builder *builder = self->builder;
    const nn_instruction *instruction = self->program->instructions[number];
    int32_t operand = (int32_t)instruction->number.integer;
    switch (instruction->opcode) {
    case NN_INSTR_LOAD:
        write_load(self, number);
        break;
    case NN_INSTR_STORE:
        write_store(self, number);
        break;
    case NN_INSTR_INDEX:
        write_index(self, number);
        break;
    case NN_INSTR_CONSTANT:
        define_once(self, number, gpu_number(builder, instruction->type, instruction->number));
        break;
    case NN_INSTR_SCALAR:
        define_once(self, number, gpu_scalar(builder, instruction->type, operand));
        break;
    case NN_INSTR_RESULT:
        write_result(self, number);
        break;
    case NN_INSTR_YIELD:
        write_yield(self, instruction);
        break;
    case NN_INSTR_FAULTED:
        define_once(self, number,
                    gpu_format("load_i32(@b%d, 0) != 0", gpu_bind_faults(builder, false)));
        break;
    default:
        write_arithmetic(self, number);
    }
}

bool gpu_can_vectorize(const nn_program *program, nn_axes last_index)
{
    gpu_coordinates joined = gpu_join_axes(program->domain.sizes, program->views,
                                           program->view_count, (gpu_indexing){1, {last_index}});
    return joined.count > 0 && joined.at[joined.count - 1].size % 4 == 0;
}

void gpu_program(gpu_builder *builder, const nn_program *program, gpu_program_form form)
{
    if (program->instruction_count > MAX_INSTRUCTIONS) {
        gpu_refuse(builder, NN_ERROR_UNSUPPORTED, "its program is over the limit of instructions");
        return;
    }
    translation self = {.builder = builder, .program = program, .form = form};
    self.coordinates =
        gpu_join_axes(program->domain.sizes, program->views, program->view_count, form.indexing);
    gpu_print(builder, "%s $%s(", form.returns ? form.returns : "void", form.name);
    gpu_print_indices(builder, form.indexing);
    gpu_print(builder, "%s%s)\n{\n", form.parameters ? ", " : "",
              form.parameters ? form.parameters : "");
    gpu_print_coordinates(builder, &self.coordinates);
    if (form.returns)
        gpu_print(builder, "    %s yielded;\n", form.returns);
    for (int32_t i = 0; i < program->instruction_count; i++)
        write_instruction(&self, i);
    gpu_paste(builder, form.returns ? "    return yielded;\n}\n" : "}\n");
}
