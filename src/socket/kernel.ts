// The two things for which Node has no public API. Without the handle, each falls back to doing nothing.
import { writeSync } from 'node:fs'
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
  /** Negative on Windows. */
  readonly fd?: number
  readonly bytesWritten?: number
  readonly writeQueueSize?: number
}

function handleOf(socket: Socket | undefined): Handle | null | undefined {
  return (socket as { _handle?: Handle | null } | undefined)?._handle
}

/** Sees into a write that is under way, as Node's own `socket.setTimeout` does. */
export function uploadOf(socket: Socket | undefined): Upload {
  const handle = handleOf(socket)
  const { bytesWritten = 0, writeQueueSize = 0 } = handle?._parent ?? handle ?? {}
  return { taken: bytesWritten - writeQueueSize, blocked: writeQueueSize > 0 }
}

/** Gives the kernel what it will take at once, and returns how much. Unlike `write`, it never keeps `bytes`. */
export function writeNow(socket: Socket, bytes: Uint8Array): number {
  const fd = handleOf(socket)?.fd ?? -1
  // The descriptor of a TLS socket lies below its encryption.
  if (fd < 0 || 'encrypted' in socket || !socket.writable || socket.writableLength > 0) return 0
  try {
    return writeSync(fd, bytes)
  } catch {
    // Full, or broken: the ordinary write that follows waits for the one and reports the other.
    return 0
  }
}
