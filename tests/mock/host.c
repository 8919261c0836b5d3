// Opens the library that is named, computes with it and closes it, three times, as the host of a
// scripting language might. The last context is left alive.
#include <nngrad/nn.h>

#include <dlfcn.h>
#include <stdio.h>

#define CALL(function) ((__typeof__(function) *)dlsym(library, #function))

int main(int argc, char **argv)
{
    static nn_context *volatile nn; // reachable to the end, for a leak checker
    for (int round = 1; argc == 2 && round <= 3; round++) {
        void *library = dlopen(argv[1], RTLD_NOW);
        if (!library) {
            fprintf(stderr, "%s\n", dlerror());
            return 1;
        }
        nn = CALL(nn_context_create)(NULL);
        nn_tensor x = CALL(nn_from_f32)(nn, &(float){(float)round}, NN_SHAPE(1));
        printf("%g %s\n", CALL(nn_item)(CALL(nn_add)(x, x)), CALL(nn_error_message)(nn));
        if (round < 3) {
            CALL(nn_context_destroy)(nn);
            dlclose(library);
        }
    }
    return 0;
}
