"""Facts and roll-ups, built once for what changed. Deleting all of it changes no answer.

Time is cut into slices, and each row belongs to the slice in which its call or turn began. `census` finds the minutes
whose events changed, `slices` says which slices that outdates, `loading` loads them with what `links` ties to them,
`build` runs the SQL, and `files` keeps the result.
"""
