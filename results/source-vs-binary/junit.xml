<?xml version="1.0" encoding="utf-8"?>
<testsuites tests="2" failures="0" errors="0" skipped="0" time="193.934">
  <testsuite tests="2" failures="0" errors="0" skipped="0" time="193.934" name="torchmatrix">
    <testcase classname="source" name="alexnet[batch=8,device=cpu]">
      <system-out>-41.1% time against conda (-44.9% to -37.9%); the threshold is +10%</system-out>
    </testcase>
    <testcase classname="source" name="crnn[batch=1,device=cpu,grad=off]">
      <system-out>-70.6% time against conda (-74.1% to -67.5%); the threshold is +10%</system-out>
    </testcase>
  </testsuite>
</testsuites>
