<?xml version="1.0" encoding="utf-8"?>
<testsuites tests="2" failures="0" errors="0" skipped="0" time="82.792">
  <testsuite tests="2" failures="0" errors="0" skipped="0" time="82.792" name="torchmatrix">
    <testcase classname="source" name="alexnet[batch=8,device=cpu]">
      <system-out>-37.9% time against conda (-46.2% to -28.3%); the threshold is +10%</system-out>
    </testcase>
    <testcase classname="source" name="crnn[batch=1,device=cpu,grad=off]">
      <system-out>-49.2% time against conda (-62.2% to -31.6%); the threshold is +10%</system-out>
    </testcase>
  </testsuite>
</testsuites>
