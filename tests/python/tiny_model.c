// Writes a tiny Hugging Face folder for the Python tests. Usage: tiny-model FAMILY ABSOLUTE_PATH
#include "support/support.h"
#include "support/tiny_models.h"

int main(int count, char **arguments)
{
    if (count != 3)
        return 2;
    const char *folder = write_tiny_model("model", arguments[1], NULL);
    return run_command("cp -r '%s' '%s'", folder, arguments[2]).status;
}
