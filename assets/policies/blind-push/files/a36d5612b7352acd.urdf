<robot name="block">
  <link name="block">
    <inertial>
      <origin xyz="0 0 0.0125" />
      <mass value="0.5" />
      <inertia ixx="0.00013" iyy="0.00013" izz="0.000208" ixy="0" ixz="0" iyz="0" />
    </inertial>
    <visual>
      <origin xyz="0 0 0.0125" />
      <geometry><box size="0.05 0.05 0.025" /></geometry>
      <material name="paint"><color rgba="0.2 0.45 0.7 1" /></material>
    </visual>
    <collision>
      <origin xyz="0 0 0.0125" />
      <geometry><box size="0.05 0.05 0.025" /></geometry>
    </collision>
  </link>
</robot>