// The routines of one instruction set at one width.
#include "kernels/kernels.h"
#include "vector.h"

extern const element_routines NAMED(elements);
extern element_loop *const NAMED(functions)[OPCODE_COUNT];
extern random_loop NAMED(random);
extern random_run_loop NAMED(random_run);
extern const chain_routines NAMED(chains);
extern const block_routines NAMED(blocks);
extern const product_routines NAMED(products);
extern slide_routine NAMED(slide);
extern const pair_routines NAMED(pairs);
extern const winograd_routines NAMED(winograd);

#define PLANNER(name, compiled, ...) compiled(plan_##name),
static planner *const planners[] = {KERNELS(PLANNER)};

const routines NAMED(routines) = {.bytes = sizeof(real),
                                  .elements = &NAMED(elements),
                                  .functions = NAMED(functions),
                                  .random = NAMED(random),
                                  .random_run = NAMED(random_run),
                                  .chains = &NAMED(chains),
                                  .blocks = &NAMED(blocks),
                                  .products = &NAMED(products),
                                  .slide = NAMED(slide),
                                  .pairs = BY_WIDTH(&NAMED(pairs), NULL),
                                  .winograd = BY_WIDTH(&NAMED(winograd), NULL),
                                  .planners = planners};
