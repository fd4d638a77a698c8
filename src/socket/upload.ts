import type { Socket } from 'node:net'

export interface Upload {
  /** Bytes that the kernel has taken so far. */
  readonly taken: number
  /** Whether more are waiting because its buffer is full. It can then take more only as the peer does. */
  readonly blocked: boolean
}

interface Handle {
  /** The TCP handle under a TLS one. */
  readonly _parent?: Handle
  readonly bytesWritten?: number
  readonly writeQueueSize?: number
}

/** Node has no public view into a write that is under way. Its own `socket.setTimeout` reads the same handle. */
export function uploadOf(socket: Socket | undefined): Upload {
  const handle = (socket as { _handle?: Handle | null } | undefined)?._handle
  const { bytesWritten = 0, writeQueueSize = 0 } = handle?._parent ?? handle ?? {}
  return { taken: bytesWritten - writeQueueSize, blocked: writeQueueSize > 0 }
}
