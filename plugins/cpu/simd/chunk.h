// A function that runs a chain over one chunk: WIDTH vectors from element `at` on, of the `count`
// that the row has. chains.c includes this once for each WIDTH, and names the function RUN_CHUNK.
//
// Each link jumps straight to the next one's code. A `switch` in a loop would take three jumps,
// which cost more than the arithmetic.

static void RUN_CHUNK(const chain_link *self, const operand *operands, int64_t at, int64_t count)
{
#define LABEL(kind, ...) [kind] = &&kind,
    static const void *const code[LINK_KIND_COUNT] = {
        FORMULAS(LABEL) WRITES(LABEL)[LINK_END] = &&end, [LINK_LOOP] = &&loop,
        [LINK_RANDOM] = &&loop, [LINK_PREFETCH] = &&prefetch};
    vector x[WIDTH] = {0};
    goto *code[self->kind];

#define WRITE(name, statement)                                                                     \
    name : {                                                                                       \
        char *place = place_of(operands, self->value, at);                                         \
        char *other = place_of(operands, self->arguments[0], at);                                  \
        __asm__(""); /* clang unrolls no loop that is jumped to directly */                        \
        UNROLL                                                                                     \
        for (int64_t i = 0; i < WIDTH * LANES; i += LANES) {                                       \
            vector a = x[i / LANES];                                                               \
            (void)a, (void)place, (void)other;                                                     \
            statement;                                                                             \
        }                                                                                          \
        goto *code[(++self)->kind];                                                                \
    }
#define FORMULA(name, expression) WRITE(name, x[i / LANES] = (expression))
    FORMULAS(FORMULA)
    WRITES(WRITE)

prefetch:
    fetch_ahead(place_of(operands, self->value, at), WIDTH * LANES * operands[self->value].step);
    goto *code[(++self)->kind];
loop:
    call_loop(self, operands, at, count - at < WIDTH * LANES ? count - at : WIDTH * LANES);
    UNROLL
    for (int i = 0; i < WIDTH; i++)
        x[i] = splat(0); // so that nothing is saved across the call
    goto *code[(++self)->kind];
end:;
}

#undef WIDTH
#undef RUN_CHUNK
