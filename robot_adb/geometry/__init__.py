"""Operations on the meshes of parts."""
