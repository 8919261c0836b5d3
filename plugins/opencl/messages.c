// What passes between the plugin and its compilers.
#include "compilers.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>

static bool transfer(int socket, unsigned char *bytes, size_t size, bool sending)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = sending ? send(socket, bytes + done, size - done, MSG_NOSIGNAL)
                                : recv(socket, bytes + done, size - done, 0);
        if (count == 0 || (count < 0 && errno != EINTR))
            return false;
        done += count > 0 ? (size_t)count : 0;
    }
    return true;
}

bool opencl_send(int socket, const void *bytes, size_t size)
{
    return transfer(socket, (unsigned char *)&size, sizeof size, true) &&
           transfer(socket, (unsigned char *)bytes, size, true);
}

gpu_blob opencl_receive(int socket)
{
    gpu_blob message = {0};
    if (transfer(socket, (unsigned char *)&message.size, sizeof message.size, false) &&
        message.size)
        message.bytes = calloc(message.size + 1, 1);
    if (message.bytes && transfer(socket, message.bytes, message.size, false))
        return message;
    free(message.bytes);
    return (gpu_blob){0};
}
