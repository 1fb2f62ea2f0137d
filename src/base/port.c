#include "base/port.h"

#include "base/error.h"

#include <netinet/in.h>

modex_status_t mdx_reserve_port(int *fd, uint16_t *port)
{
    const int on = 1;
    struct sockaddr_in address = {.sin_family = AF_INET};
    socklen_t size = sizeof address;
    *fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (*fd < 0 || bind(*fd, (struct sockaddr *)&address, size) != 0 ||
        setsockopt(*fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
        getsockname(*fd, (struct sockaddr *)&address, &size) != 0)
        return mdx_fail_system("reserve a port");
    *port = ntohs(address.sin_port);
    return MODEX_OK;
}
