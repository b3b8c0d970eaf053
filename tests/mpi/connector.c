/* usage: connector accept|connect PORT-FILE    Two jobs meet, and one gets a number from the other. */
#include <mpi.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { kPollMicroseconds = 10000 };

int main(int argc, char** argv) {
    char port[MPI_MAX_PORT_NAME] = {0};
    int value = 0;
    MPI_Comm other;
    MPI_Init(&argc, &argv);
    if (strcmp(argv[1], "accept") == 0) {
        /* A symbolic link appears whole. */
        MPI_Open_port(MPI_INFO_NULL, port);
        if (symlink(port, argv[2]) != 0) {
            MPI_Abort(MPI_COMM_WORLD, 1);
        }
        MPI_Comm_accept(port, MPI_INFO_NULL, 0, MPI_COMM_SELF, &other);
        MPI_Recv(&value, 1, MPI_INT, 0, 0, other, MPI_STATUS_IGNORE);
        printf("the client sent %d\n", value);
    } else {
        while (readlink(argv[2], port, sizeof port - 1) < 0) {
            usleep(kPollMicroseconds);
        }
        MPI_Comm_connect(port, MPI_INFO_NULL, 0, MPI_COMM_SELF, &other);
        value = 42;
        MPI_Send(&value, 1, MPI_INT, 0, 0, other);
    }
    MPI_Comm_disconnect(&other);
    MPI_Finalize();
    return 0;
}
