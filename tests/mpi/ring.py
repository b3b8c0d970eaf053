"""mpi4py loads Open MPI privately, asks for MPI_THREAD_MULTIPLE, and receives objects by matched probes."""
from array import array

from mpi4py import MPI

world = MPI.COMM_WORLD
left, right = (world.rank - 1) % world.size, (world.rank + 1) % world.size

for length in (0, 10, 100_000):
    received = world.sendrecv([world.rank] * length, dest=right, source=left)
    assert received == [left] * length

slot = array("q", [-1])
window = MPI.Win.Create(slot, comm=world)
window.Fence()
own = array("q", [world.rank])
window.Put(own, right)
window.Fence()
window.Free()
assert slot[0] == left

assert world.allreduce(world.rank) == sum(range(world.size))
print("the ring is right\n", end="")
