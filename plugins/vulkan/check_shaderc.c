// Run by CMake. Succeeds if shaderc loads, and knows the GLSL extension named by the argument.
#include <shaderc/shaderc.h>
#include <stdio.h>

int main(int count, char **arguments)
{
    char text[256];
    int length =
        snprintf(text, sizeof text, "#version 450\n#extension %s : require\nvoid main() {}",
                 arguments[count - 1]);
    shaderc_compiler_t compiler = shaderc_compiler_initialize();
    shaderc_compilation_result_t result = shaderc_compile_into_spv(
        compiler, text, (size_t)length, shaderc_compute_shader, "check", "main", NULL);
    int status = shaderc_result_get_compilation_status(result);
    shaderc_result_release(result);
    shaderc_compiler_release(compiler);
    return status;
}
