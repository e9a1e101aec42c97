/** For a search of the fleet that has found nobody. */
export function SearchHelp() {
  return (
    <>
      Search for a part of an id (<code>web</code>), a grain (<code>role:db*</code>) or pillar (
      <code>I@tier:web</code>). All words must match, unless you join them with <code>or</code> or{" "}
      <code>not</code>.
    </>
  );
}
