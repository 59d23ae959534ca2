// A session's objects, by the ids that its worker has given them.

export class Objects {
  /** Of all that are there now. */
  bytes = 0;
  private readonly entries = new Map<number, { object: object; bytes: number }>();

  add(id: number, object: object, bytes = 0): void {
    this.entries.set(id, { object, bytes });
    this.bytes += bytes;
  }

  get<T>(id: number, type: { prototype: T; name: string }): T {
    const object = this.entries.get(id)?.object;
    if (!object || !Object.prototype.isPrototypeOf.call(type.prototype, object))
      throw new Error(`object ${id} is no ${type.name}`);
    return object as T;
  }

  /** An object that could not be made is not there. */
  destroy(id: number): void {
    const entry = this.entries.get(id);
    if (!entry) return;
    this.entries.delete(id);
    this.bytes -= entry.bytes;
    (entry.object as { destroy?: () => void }).destroy?.();
  }

  destroyAll(): void {
    for (const id of this.entries.keys()) this.destroy(id);
  }
}
